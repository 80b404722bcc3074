import { expect, test } from '@jest/globals';
import { Callback } from '../../../src/domain/signal.js';
import { Callbacks } from '../../../src/features/callbacks/callbacks.js';
import { load } from '../../support/in-process.js';
import { useClock } from '../../support/clock.js';
import { describeEachDatabase } from '../../support/databases.js';
import { useCleanup, useOutside } from '../../support/hooks.js';
import { answer, configFor, use } from '../../support/outside.js';
import { Stepper } from '../../support/stepper.js';

const outside = useOutside();
const defer = useCleanup();
const skip = useClock();

const PUBLIC_URL = 'https://agents.example.com/perdure';

test.each([
  [{ result: null }, true],
  [{ result: 1, error: null }, true],
  [{ result: null, error: 'no' }, true],
  [{}, false],
  [{ error: null }, false],
  [{ result: 1, error: 'no' }, false],
])('whether %j is a callback: %s', (body, isValid) => {
  expect(Callback.safeParse(body).success).toBe(isValid);
});

test('a worker that has a deferred tool needs `public_url`', async () => {
  const config = configFor(outside);
  config.tools.pay.deferred = true;
  await expect(load(defer, config, { servesApi: false })).rejects.toThrow(/tools.pay.deferred: .*public_url/);
});

test('only a deferred tool may have a timeout of days', async () => {
  const config = configFor(outside);
  config.tools.pay.timeout = '7d';
  await expect(load(defer, config)).rejects.toThrow(
    /tools.pay.timeout: at most 24h, unless the tool is `deferred`/,
  );
});

describeEachDatabase((database) => {
  async function open(prepare: (service: Stepper) => unknown = () => {}) {
    const config = { ...configFor(outside), public_url: `${PUBLIC_URL}/` };
    for (const name of ['pay', 'save']) {
      config.tools[name].deferred = true;
      outside.tools[name] = () => ({ status: 202 });
    }
    const service = new Stepper(defer, config);
    prepare(service);
    await service.open(database);
    const tokenOf = (url: unknown) => String(url).replace(`${PUBLIC_URL}/v1/callbacks/`, '');
    const callBack = (body: object, url = outside.hits[0]!.headers['perdure-callback']) =>
      service.services.get(Callbacks).receive(tokenOf(url), body);
    const begin = (tool = 'pay') => service.begin(outside.task(use(tool), answer('ok')));
    const parked = async (tool?: string) => {
      const run = await begin(tool);
      expect(await service.settle(run)).toMatchObject({ kind: 'parked', reason: 'callback' });
      return run;
    };
    return { service, callBack, begin, parked };
  }

  test('a 202 parks the call, and its callback wakes and ends it', async () => {
    const { service, callBack, parked } = await open();
    const run = await parked();
    expect((await service.view(run)).waiting_for).toEqual(['callback']);
    await service.settle(run);
    await callBack({ result: { url: 'a.mp4' } });
    expect(await service.takeWakeUps()).toEqual([[run, 2]]);
    expect(await service.ended(run)).toMatchObject({ status: 'completed', result: '{"url":"a.mp4"}' });
    expect(outside.hits).toHaveLength(1);
  });

  test('an error in the callback is an error result', async () => {
    const { service, callBack, parked } = await open();
    const run = await parked();
    await callBack({ error: 'The codec is unknown.' });
    expect(await service.ended(run)).toMatchObject({ status: 'failed', result: 'The codec is unknown.' });
  });

  test('any other success is the result, and a callback is then refused', async () => {
    const { service, callBack, begin } = await open();
    outside.tools.pay = () => 'paid at once';
    expect((await service.ended(await begin())).result).toBe('paid at once');
    await expect(callBack({ result: 'late' })).rejects.toMatchObject({ code: 'call_ended' });
  });

  test('the callback may come before the 202', async () => {
    const { service, callBack, begin } = await open();
    outside.tools.pay = () => callBack({ result: 'early' }).then(() => ({ status: 202 }));
    expect((await service.ended(await begin())).result).toBe('early');
  });

  test('a callback spares a person the question after a broken connection', async () => {
    const { service, callBack, begin } = await open();
    outside.tools.pay = () => callBack({ result: 'early' }).then(() => ({ reset: true as const }));
    const run = await begin();
    expect((await service.ended(run)).result).toBe('early');
    expect(await service.approvals(run)).toEqual([]);
  });

  test('of two outcomes that race, one stands, and may be sent again after the run has ended', async () => {
    const { service, callBack, parked } = await open();
    const run = await parked();
    const tried = await Promise.allSettled(['a', 'b'].map((result) => callBack({ result })));
    const { result } = await service.ended(run);
    expect(tried.map(({ status }) => status)).toEqual(
      ['a', 'b'].map((each) => (each === result ? 'fulfilled' : 'rejected')),
    );
    await service.cancel(run);
    await expect(callBack({ result })).resolves.toBeUndefined();
    await expect(callBack({ error: result })).rejects.toMatchObject({ code: 'call_ended' });
  });

  test('a URL that has been changed stands for no call', async () => {
    const { callBack, parked } = await open();
    await parked();
    const other = await parked();
    const url = String(outside.hits[0]!.headers['perdure-callback']);
    for (const wrong of [url.replace(/run_\w+/, other), url.slice(0, -1), url.replace('-2.', '-3.'), 'x\0'])
      await expect(callBack({ result: 1 }, wrong)).rejects.toMatchObject({ code: 'not_found' });
  });

  test('an error that quotes the URL does not give it away', async () => {
    const { service, begin } = await open();
    outside.tools.pay = ({ headers }) => ({ status: 500, body: String(headers['perdure-callback']) });
    const run = await begin();
    await service.settle(run);
    expect((await service.pending(run))[0].detail).toMatch(/callbacks\/run_\w+-2\.\[redacted\]$/);
  });

  test('the callback of a cancelled run is refused, and works again in its replay, which sends nothing', async () => {
    const { service, callBack, parked } = await open();
    const run = await parked();
    const [{ until }] = (await service.view(run)).waits;
    await service.cancel(run);
    await expect(callBack({ result: 'rendered' })).rejects.toMatchObject({ code: 'run_ended' });

    skip('1d');
    const replay = await service.replay(run);
    await service.settle(replay);
    expect((await service.view(replay)).waits).toMatchObject([{ kind: 'callback', until }]);
    await callBack({ result: 'rendered' });
    expect((await service.ended(replay)).result).toBe('rendered');
    expect(outside.hits).toHaveLength(1);
  });

  test('after seven days an external call’s outcome is unknown, and a late callback still settles it', async () => {
    const { service, callBack, parked } = await open();
    const run = await parked();
    skip('7d');
    expect((await service.settle(run)).kind).toBe('wait');
    expect(await service.pending(run)).toMatchObject([
      { kind: 'unknown_outcome', detail: expect.stringMatching(/its callback had not come by/) },
    ]);
    await callBack({ result: 'at last' });
    expect(await service.pending(run)).toEqual([]);
    expect((await service.ended(run)).result).toBe('at last');
  });

  test('a person’s `retry` sends the call again, with the same URL and a new deadline', async () => {
    const { service, parked } = await open();
    const run = await parked();
    skip('7d');
    await service.settle(run);
    await service.decide((await service.pending(run))[0], { decision: 'retry' });
    expect((await service.settle(run)).reason).toBe('callback');
    const [first, second] = outside.hits.map(({ headers }) => headers['perdure-callback']);
    expect(second).toBe(first);
  });

  test('an idempotent call whose callback never comes fails, and owns up to its doubt', async () => {
    const { service, parked } = await open(({ config }) => (config.tools.save.timeout = '2h'));
    const run = await parked('save');
    skip('2h');
    expect((await service.ended(run)).result).toMatch(/had not come by .*may or may not/s);
  });

  test('a user’s own tool defers with `call.defer()`', async () => {
    const source = `{ description: 'Render', async run(_, call) {
      await fetch('${outside.url}/tool/farm', { method: 'POST', body: JSON.stringify({ notify: call.callbackUrl }) });
      return call.defer();
    } }`;
    const { service, callBack, parked } = await open((service) => service.module('render', source));
    const run = await parked('render');
    await callBack({ result: 'rendered' }, outside.hits[0]!.args.notify);
    expect((await service.ended(run)).result).toBe('rendered');
  });
});
