// What a run is charged, and how it goes on, when a provider fails or refuses.
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { readdirSync, rmSync } from 'node:fs';
import { type AddressInfo, connect, createServer } from 'node:net';
import { join } from 'node:path';
import { afterAll, describe, expect, test } from '@jest/globals';
import { errorEvent, eventsOf } from '../support/anthropic.js';
import { useOutside } from '../support/hooks.js';
import { type ModelRequest, PRICE, type Reply, answer, use } from '../support/outside.js';
import { dataUrl, plain } from '../support/pictures.js';
import { useService } from '../support/service.js';
import { until } from '../support/until.js';

const outside = useOutside();

/** A proxy whose back end is down accepts each connection, and closes it without reading. */
const proxy = { isDown: false, drops: 0 };
const dropper = createServer((socket) => {
  socket.on('error', () => undefined).unref();
  if (proxy.isDown) return void ((proxy.drops += 1), socket.destroy());
  const backEnd = connect(Number(new URL(outside.url).port), '127.0.0.1').unref();
  socket.pipe(backEnd.on('error', () => undefined)).pipe(socket);
});
afterAll(() => void dropper.close());

const service = useService(outside, async (service) => {
  const { providers, models, agents } = service.config;
  const { mock } = providers;
  const { small } = models;
  await once(dropper.listen(0, '127.0.0.1'), 'listening');
  Object.assign(providers, {
    dropping: { ...mock, base_url: `http://127.0.0.1:${(dropper.address() as AddressInfo).port}/v1` },
    hasty: { ...mock, retry_for: '6s' },
    messages: { ...mock, type: 'anthropic' },
    responses: { ...mock, api: 'responses', images: true },
    router: { ...mock, type: 'openrouter' },
  });
  Object.assign(models, {
    dropping: { ...small, provider: 'dropping' },
    hasty: { ...small, provider: 'hasty', max_output_tokens: 1001 },
    claude: { ...small, provider: 'messages', max_output_tokens: 16_000 },
    reasoner: { ...small, provider: 'responses' },
    seeing: { ...small, images: true },
    routed: { ...small, provider: 'router' },
    unpriced: { provider: 'mock', id: 'homemade' },
  });
  Object.assign(agents, {
    unpriced: { ...agents.clerk, model: 'unpriced', fallback: ['small'] },
    judged: { ...agents.clerk, approval: { policy: 'smart', judge: 'unpriced' } },
  });
});

const warningsOf = async (run: { id: string }) =>
  (await service.events(run)).filter(({ type }) => type === 'warning').map(({ data }) => data.code);

describe('an outage', () => {
  test('of dropped connections costs one reservation, however many calls would have been lost', async () => {
    Object.assign(proxy, { isDown: true, drops: 0 });
    const task = outside.task(answer('back'));
    const run = await service.submit(task, { model: 'dropping' });
    await until('four drops', () => proxy.drops >= 4);
    expect((await service.get(`/v1/runs/${run.id}`)).usage.model_calls).toBe(1);

    const later = await service.submit(outside.task(answer('back')), { model: 'dropping' });
    await until(
      'the later run to fail once',
      async () => (await service.get(`/v1/runs/${later.id}`)).retrying,
    );
    proxy.isDown = false;
    expect((await service.reach(run, 'completed')).usage).toMatchObject({ model_calls: 2, estimated: true });
    expect((await service.reach(later, 'completed')).usage).toMatchObject({
      model_calls: 1,
      estimated: false,
    });
  });

  test('at a server that answers a free request but breaks every reply is tried only a few times', async () => {
    const task = outside.task({ text: 'half', after: 'reset' });
    const run = await service.reach(await service.submit(task, { model: 'hasty' }), 'failed');
    expect(run.error.code).toBe('provider_unavailable');
    expect(task.requests.length).toBeLessThanOrEqual(4);
  });

  test('that Anthropic reports before any content costs only the input that it counted', async () => {
    const [start] = eventsOf([]);
    const overloaded: Reply = { chunks: [start, errorEvent('overloaded_error', 'Overloaded')], after: 'end' };
    const task = outside.task(({ attempt }) => (attempt <= 3 ? overloaded : answer('ok')));
    const run = await service.complete(task, { model: 'claude', budget: { max_usd: 0.5 } });
    const lost = (3 * start.message.usage.input_tokens * PRICE.input) / 1e6;
    expect(run.usage.cost_usd).toBeCloseTo(lost + task.billedUsd / 4, 9);
    expect(run.usage.estimated).toBe(false);
  });
});

describe('a call is charged', () => {
  const costOfLuna = async (reply: Reply) => {
    const task = outside.task({ text: 'ok', ...reply });
    const { usage } = await service.complete(task, { model: 'responses/gpt-6-luna' });
    return usage.cost_usd / ((usage.input_tokens * 0.1 + usage.output_tokens * 0.5) / 1e6);
  };

  test.each([
    ['default', 1],
    ['priority', 2],
    ['flex', 0.5],
  ])(
    'at the service tier that its reply names: %s is %d times the standard price',
    async (service_tier, times) => {
      expect(await costOfLuna({ envelope: { service_tier } })).toBeCloseTo(times, 3);
    },
  );

  test('what OpenRouter says that it cost', async () => {
    const usage = { prompt_tokens: 100, completion_tokens: 5, cost: 0.00123 };
    const run = await service.complete(outside.task({ text: 'ok', envelope: { usage } }), {
      model: 'routed',
    });
    expect(run.usage.cost_usd).toBe(0.00123);
  });
});

describe('a model with no price', () => {
  const keyWith = async (...roles: string[]) => ({
    authorization: `Bearer ${(await service.post('/v1/keys', { tenant: 'default', roles })).key}`,
  });

  test('has a cap in tokens and a warning, and nowhere reads as free', async () => {
    const run = await service.complete(outside.task(use('look'), answer('ok')), { agent: 'unpriced' });
    expect(run.budget).toMatchObject({ max_usd: null, max_tokens: 1_000_000 });
    expect(run.usage.unpriced).toBe(true);
    expect(await warningsOf(run)).toEqual(['model_unpriced']);
    expect((await service.steps(run))[0].unpriced).toBe(true);
    expect((await service.get('/v1/usage?agent=unpriced')).data).toMatchObject([{ unpriced_calls: 2 }]);
    await service.logged(/agents\.unpriced\.model: "unpriced" has no known price/);
  });

  test('is refused a cap in dollars, though its fallback has a price', async () => {
    const body = { agent: 'unpriced', input: 'x', budget: { max_usd: 1 } };
    expect((await service.request('POST', '/v1/runs', body)).json.code).toBe('model_unpriced');
  });

  test('that is the judge rules out a cap that is added later', async () => {
    const task = outside.task(use('ask_human', { question: 'Well?' }));
    const run = await service.reach(
      await service.submit(task, { agent: 'judged', budget: { max_usd: null } }),
      'waiting',
    );
    expect((await service.request('POST', `/v1/runs/${run.id}/budget`, { max_usd: 1 })).json.code).toBe(
      'model_unpriced',
    );
  });

  test('can take the place of a priced one only by an admin’s key, by any route', async () => {
    const submitter = await keyWith('submit', 'read');
    const terms = { agent: 'clerk', input: 'x', model: 'unpriced' };
    const original = await service.complete(outside.task(answer('ok')));
    const attempts = [
      service.request('POST', '/v1/runs', terms, submitter),
      service.request('POST', `/v1/runs/${original.id}/replay`, { model: 'unpriced' }, submitter),
      service.request('PUT', '/v1/schedules/nightly', { cron: '@yearly', run: terms }, submitter),
    ];
    for (const { status, text } of await Promise.all(attempts)) {
      expect(status).toBe(403);
      expect(text).toContain('Only an admin key');
    }
    expect((await service.complete(outside.task(answer('ok')), { model: 'unpriced' })).usage.unpriced).toBe(
      true,
    );
  });
});

test('a model that OpenAI has shut down fails as not found, and the error says how to choose another', async () => {
  const run = await service.reach(
    await service.submit(outside.task(), { model: 'responses/gpt-5-mini' }),
    'failed',
  );
  expect(run.error).toMatchObject({
    code: 'model_not_found',
    message: expect.stringContaining('--model PROVIDER/NAME'),
  });
});

describe('an image', () => {
  const pngOf = (shade: number, side = 8) => plain(side, side, shade).png().toBuffer();
  const sentIn = ({ images }: ModelRequest) => images.map(({ data }) => data);
  const BAD_IMAGE: Reply = {
    error: { status: 400, code: 'image_parse_error', message: 'You uploaded an unsupported image.' },
  };

  test('that is tiny takes little of a small budget, even with three others', async () => {
    const images = (await Promise.all([1, 2, 3, 4].map((shade) => pngOf(shade)))).map(dataUrl);
    const task = outside.task(answer('four squares'));
    await service.complete(task, { model: 'seeing', images, budget: { max_usd: 0.05 } });
    expect(task.last.images).toHaveLength(4);
  });

  test('that is cut short is refused in a task, and becomes a note in a tool’s result', async () => {
    const half = (await pngOf(1, 300)).subarray(0, 200);
    const refused = await service.request('POST', '/v1/runs', {
      agent: 'clerk',
      input: 'x',
      model: 'seeing',
      images: [dataUrl(half)],
    });
    expect(refused.json.detail).toMatch(/images\[0\]: it is damaged or cut short/);
    outside.tools.look = () => half;
    const task = outside.task(use('look'), answer('ok'));
    await service.complete(task, { model: 'seeing' });
    expect(task.last.results[0]).toMatch(/An image is not shown: it is damaged or cut short/);
  });

  test('can be the 21st of over 2,000 pixels', async () => {
    const tall = await plain(100, 9000).png().toBuffer();
    outside.tools.look = () => tall;
    const task = outside.task({ calls: Array.from({ length: 21 }, (_, n) => ['look', { n }]) }, answer('ok'));
    await service.complete(task, { model: 'seeing' });
    expect(task.last.images).toHaveLength(21);
    expect(task.last.results[0]).toContain('100×9000 pixels is shown at 22×2000');
  });

  test('that the provider refuses is left out alone, in its run and in later ones of its thread', async () => {
    const [good, bad, later] = (await Promise.all([11, 12, 13].map((shade) => pngOf(shade)))) as [
      Buffer,
      Buffer,
      Buffer,
    ];
    const line = (request: ModelRequest) =>
      sentIn(request).includes(bad.toString('base64')) ? BAD_IMAGE : answer('ok');
    const first = outside.task(line);
    const run = await service.complete(first, { model: 'seeing', images: [bad, good].map(dataUrl) });
    expect(sentIn(first.last)).toEqual([good.toString('base64')]);
    expect(first.last.userTexts[0]).toContain('the provider refused it');
    expect(await warningsOf(run)).toEqual(['item_withheld']);
    expect((await service.get(`/v1/runs/${run.id}/steps/1/request`)).messages[0].images).toBe(1);

    const second = outside.task(line);
    await service.complete(second, { model: 'seeing', thread_id: run.thread_id, images: [dataUrl(later)] });
    expect(sentIn(second.last)).toEqual([good, later].map((image) => image.toString('base64')));
    expect(second.requests).toHaveLength(2);
  });

  test('that is gone from the store does not end its thread', async () => {
    const blobs = () =>
      readdirSync(join(service.dir, '.perdure/blobs'), { recursive: true, withFileTypes: true })
        .filter((entry) => entry.isFile())
        .map((entry) => join(entry.parentPath, entry.name));
    const image = await pngOf(21);
    const { thread_id } = await service.complete(outside.task(answer('ok')), {
      model: 'seeing',
      images: [dataUrl(image)],
    });
    const hash = createHash('sha256').update(image).digest('hex');
    rmSync(blobs().find((path) => path.endsWith(hash.slice(-32)))!);
    const task = outside.task(answer('ok'));
    await service.complete(task, { model: 'seeing', thread_id });
    expect(task.last.userTexts[0]).toContain('no longer stored');
  });
});

test('reasoning that the provider can no longer read is left out, and new reasoning is kept', async () => {
  const sealedIn = ({ body }: ModelRequest) =>
    body.input.flatMap((item: any) => item.encrypted_content ?? []);
  const stale: Reply = {
    error: {
      status: 400,
      code: 'invalid_encrypted_content',
      message: 'The encrypted content could not be verified.',
    },
  };
  const task = outside.task((request) => {
    if (sealedIn(request).includes('sealed-0')) return stale;
    return request.turn < 2 ? use('look', { n: request.turn }) : answer('ok');
  });
  await service.complete(task, { model: 'reasoner' });
  expect(sealedIn(task.last)).toEqual(['sealed-1']);
});
