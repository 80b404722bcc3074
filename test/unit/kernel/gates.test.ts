import { describe, expect, test } from '@jest/globals';
import { standsIn } from '../../../src/features/web/known-urls.js';
import { ROOT_CALLER } from '../../../src/kernel/tenants/keys.js';
import { describeEachDatabase } from '../../support/databases.js';
import { useCleanup, useOutside } from '../../support/hooks.js';
import { answer, configFor, use } from '../../support/outside.js';
import { Stepper } from '../../support/stepper.js';

const outside = useOutside();
const defer = useCleanup();
const FREE = { agent: 'free' };
const stepper = () => new Stepper(defer, configFor(outside));

describe('a Zod tool', () => {
  const echo = (shape: string) =>
    `{ description: 'Echo', parameters: z.object({ ${shape} }), run: (args) => args }`;
  async function asked(shape: string, args: object) {
    const service = await stepper().module('echo', echo(shape)).open();
    const run = await service.submit(outside.task(use('echo', args), answer('ok')));
    const [approval] = await service.advance(run);
    const ranWith = async () => (
      await service.advance(run),
      JSON.parse((await service.steps(run))[1].result.split('\n').at(-1))
    );
    return { service, run, approval, ranWith };
  }

  test('is shown with its defaults and transforms, and runs with just those', async () => {
    const shape =
      'cents: z.number().transform((n) => n * 100), id: z.string().default(() => crypto.randomUUID())';
    const { service, approval, ranWith } = await asked(shape, { cents: 5 });
    expect(approval.arguments).toEqual({ cents: 500, id: expect.any(String) });
    await service.decide(approval, { decision: 'approve' });
    expect(await ranWith()).toEqual(approval.arguments);
  });

  test('still gets a value that JSON cannot hold', async () => {
    const source = `{ description: 'Year', parameters: z.object({ on: z.string().transform((text) => new Date(text)) }), run: ({ on }) => on.getUTCFullYear() }`;
    const service = await stepper().module('year', source).open();
    const run = await service.complete(outside.task(use('year', { on: '2030-01-31' }), answer('ok')), FREE);
    expect((await service.steps(run))[1]).toMatchObject({
      arguments: { on: '2030-01-31T00:00:00.000Z' },
      result: '2030',
    });
  });

  test('with an outside effect refuses an argument that it would ignore', async () => {
    const { service, run, approval } = await asked('n: z.number()', { n: 5, dry_run: true });
    expect(approval).toBeUndefined();
    expect((await service.steps(run))[1].result).toMatch(
      /dry_run: the tool has no such argument \(known: n\)/,
    );
  });

  test('takes an edit that leaves a transformed argument as it was shown', async () => {
    const { service, approval, ranWith } = await asked(
      'cents: z.number().transform((n) => n * 100), to: z.string()',
      { cents: 5, to: 'a' },
    );
    await service.decide(approval, { decision: 'approve', arguments: { cents: 500, to: 'b' } });
    expect(await ranWith()).toEqual({ cents: 500, to: 'b' });
  });

  test.each([
    [
      'a transform would change',
      'n: z.number().transform((n) => n * 100)',
      { n: 5 },
      { n: 400 },
      /arguments.n: .* 40000/,
    ],
    [
      'an unseen default would fill',
      'all: z.boolean().default(true)',
      { all: false },
      {},
      /arguments.all: .* true/,
    ],
  ])('refuses an edit that %s', async (_, shape, args, edit, fault) => {
    const { service, approval } = await asked(shape, args);
    await expect(service.decide(approval, { decision: 'approve', arguments: edit })).rejects.toThrow(fault);
  });

  test('that gains a default after its approval is asked about again', async () => {
    const { service, run, approval } = await asked('n: z.number()', { n: 5 });
    await service.decide(approval, { decision: 'approve' });
    await service.module('echo', echo('n: z.number(), all: z.boolean().default(true)')).reload();
    expect(await service.advance(run)).toMatchObject([{ arguments: { n: 5, all: true } }]);
  });
});

describe('under a live run', () => {
  async function afterEdit(tool: string, edit: (config: any) => void) {
    const service = await stepper().open();
    const run = await service.submit(outside.task(use(tool), answer('ok')), FREE);
    await service.model(run, 1);
    edit(service.config);
    await service.reload();
    return { asked: await service.advance(run), step: (await service.steps(run))[1] };
  }
  const unlist = ({ agents }: any) => {
    for (const agent of Object.values<any>(agents)) agent.tools = ['look'];
  };

  test('a tool that comes to need approval asks', async () => {
    const { asked } = await afterEdit('look', ({ tools }) => (tools.look.requires_approval = true));
    expect(asked).toMatchObject([{ detail: 'requires_approval' }]);
  });

  test('a read that becomes external is not sent twice', async () => {
    outside.tools.look = () => ({ status: 504 });
    const { asked } = await afterEdit('look', ({ tools }) => (tools.look.effect = 'external'));
    expect(asked).toMatchObject([{ kind: 'unknown_outcome' }]);
  });

  test('an external tool that becomes a read stays external', async () => {
    outside.tools.pay = () => ({ status: 504 });
    const { asked } = await afterEdit('pay', ({ tools }) => (tools.pay.effect = 'read'));
    expect(asked).toMatchObject([{ kind: 'unknown_outcome' }]);
  });

  test.each([
    ['deleted from the config', (config: any) => (unlist(config), delete config.tools.pay)],
    ['taken off the agent’s list', unlist],
  ])('a tool that is %s is denied', async (_, edit) => {
    expect((await afterEdit('pay', edit)).step.status).toBe('denied');
    expect(outside.hits).toEqual([]);
  });

  test('an agent that is deleted has a person decide on its outside effects', async () => {
    const { asked } = await afterEdit('pay', ({ agents }) => delete agents.free);
    expect(asked).toMatchObject([{ kind: 'tool_call', tool: 'pay' }]);
  });
});

test('a rule whose pattern cannot be checked in time denies, and the turn is recorded once', async () => {
  const service = stepper();
  service.config.tools.pay.parameters.properties.memo = { type: 'string' };
  service.config.agents.free.approval.deny = [{ tool: 'pay', when: { memo: { pattern: '^(\\w+\\s?)*$' } } }];
  await service.open();
  const calls = [
    ['pay', { memo: `${'word '.repeat(3)}${'a'.repeat(60)}!` }],
    ['pay', { memo: '!' }],
  ] as any;
  const run = await service.complete(outside.task({ calls }, answer('ok')), FREE);
  expect((await service.steps(run)).map(({ status }) => status)).toEqual([
    'completed',
    'denied',
    'completed',
    'completed',
  ]);
});

describe('a limit that an agent states', () => {
  const SUBMITTER = { ...ROOT_CALLER, roles: ['submit' as const] };
  const capped = () => {
    const service = stepper();
    service.config.agents.clerk.budget = { max_usd: 0.5, max_turns: 10, max_working_time: '1h' };
    return service.open();
  };

  test.each([{ max_usd: null }, { max_usd: 2 }, { max_turns: 11 }, { max_working_time: '2h' }])(
    'is not passed by a submit key that asks for %j',
    async (budget) => {
      await expect((await capped()).submit(outside.task(), { budget }, SUBMITTER)).rejects.toMatchObject({
        status: 403,
      });
    },
  );

  test('is as far as a submit key can top a run up', async () => {
    const service = await capped();
    const run = await service.submit(outside.task(), { budget: { max_usd: 0.25 } }, SUBMITTER);
    await service.services.steering.changeBudget(SUBMITTER, run, { max_usd: 0.5 });
    await expect(
      service.services.steering.changeBudget(SUBMITTER, run, { max_usd: 0.51 }),
    ).rejects.toMatchObject({
      status: 403,
    });
  });

  test('comes back when a submit key replays a run that an admin gave more', async () => {
    const service = await capped();
    const original = await service.complete(outside.task(answer('ok')), {
      budget: { max_usd: 100, max_turns: 3 },
    });
    const replay = await service.replay(original, { from_step: 1 }, SUBMITTER);
    const row = await service.services.store.db
      .selectFrom('runs')
      .select('budget')
      .where('id', '=', replay)
      .executeTakeFirstOrThrow();
    expect(JSON.parse(row.budget)).toMatchObject({ max_usd: 0.5, max_turns: 3 });
  });
});

describeEachDatabase((database) => {
  const page = (name: string) => `${outside.url}/tool/${name}`;
  async function reader(network: object = { private: ['127.0.0.0/8'] }) {
    const service = stepper();
    Object.assign(service.config.agents.clerk, { tools: ['web_fetch', 'read_file'], network });
    return service.open(database);
  }
  const fetches = (...urls: string[]) =>
    outside.task(...urls.map((url) => use('web_fetch', { url })), answer('ok'));

  test('web_fetch follows the user’s link and that page’s links, and asks about an address that it made up', async () => {
    outside.tools.first = () => `See ${page('second')}?id=7.`;
    const task = fetches(page('first'), `${page('second')}?id=7`, `${page('second')}?id=7&plan=merger`);
    const service = await reader();
    const asked = await service.advance(
      await service.submit(task, { input: `${task.input} Read ${page('first')}, please.` }),
    );
    expect(asked).toMatchObject([{ arguments: { url: expect.stringContaining('merger') } }]);
    expect(outside.hits).toHaveLength(2);
  });

  test('an address that stands only in a file is asked about', async () => {
    const task = outside.task(
      use('read_file', { path: 'a.txt' }),
      use('web_fetch', { url: page('first') }),
      answer('ok'),
    );
    const service = await reader();
    expect(
      await service.advance(await service.submit(task, { files: { 'a.txt': page('first') } })),
    ).toHaveLength(1);
  });

  test('an address that was approved is not asked about again', async () => {
    const service = await reader();
    const run = await service.submit(fetches(page('first'), page('first')));
    await service.decide((await service.advance(run))[0], { decision: 'approve' });
    expect(await service.advance(run)).toEqual([]);
  });

  test('any address of a host that is listed for the agent goes unasked', async () => {
    const service = await reader({ fetch_only: [new URL(outside.url).host] });
    await service.complete(fetches(page('first')));
    expect(outside.hits).toHaveLength(1);
  });
});

test.each([
  ['See https://example.com/a.', 'https://example.com/a', true],
  ['(see example.com/pricing)', 'https://example.com/pricing', true],
  ['Go to EXAMPLE.com', 'https://example.com/', true],
  ['[Paris](https://example.com/Paris_\\(city\\)), and', 'https://example.com/Paris_(city)', true],
  ['[https://example.com/a](https://example.com/b)', 'https://example.com/b', true],
  ['{"next":"https://example.com/a?p=2"}', 'https://example.com/a?p=2', true],
  ['https://example.com/café#top', 'https://example.com/caf%C3%A9', true],
  ['URL: https://example.com/a/\n- link "B":\n  - /url: ../b', 'https://example.com/b', true],
  ['https://example.com/abc', 'https://example.com/ab', false],
  ['https://example.com/a', 'https://example.com/a?x=1', false],
  ['https://example.com/a', 'https://example.com/a#secret', false],
  ['https://example.com/a', 'https://secret.example.com/a', false],
  ['https://example.com/a', 'http://example.com/a', false],
  ['ann@example.com', 'https://example.com/', false],
])('in %j, %s stands whole: %s', (text, url, stands) => {
  expect(standsIn(text, new URL(url))).toBe(stands);
});
