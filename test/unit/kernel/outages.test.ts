import { expect, test } from '@jest/globals';
import { wakeAfterOutages } from '../../../src/kernel/calls/outages.js';
import { useClock } from '../../support/clock.js';
import { closedPort } from '../../support/closed-port.js';
import { describeEachDatabase } from '../../support/databases.js';
import { useCleanup, useOutside } from '../../support/hooks.js';
import { answer, configFor, use } from '../../support/outside.js';
import { Stepper } from '../../support/stepper.js';

const outside = useOutside();
const defer = useCleanup();
const skip = useClock();

const DOWN = { status: 503, body: 'down' };

describeEachDatabase((database) => {
  async function open(prepare: (config: any, service: Stepper) => unknown = () => {}) {
    const service = new Stepper(defer, configFor(outside));
    await prepare(service.config, service);
    await service.open(database);
    const begin = (tool = 'look', fields = {}) =>
      service.begin(outside.task(use(tool), answer('ok')), fields);
    return { service, begin };
  }

  test.each([429, 502, 503, 504])('a call that is safe to repeat waits through a %i', async (status) => {
    const { service, begin } = await open();
    outside.tools.save = () => (outside.hits.length < 30 ? { status } : 'saved');
    const run = await begin('save');
    expect(await service.settle(run)).toMatchObject({ kind: 'parked', reason: 'outage' });
    expect(await service.view(run)).toMatchObject({
      status: 'running',
      retrying: { code: 'tool_unavailable', message: expect.stringContaining(`HTTP ${status}`) },
      waits: [{ step: 2, kind: 'outage' }],
    });
    while ((await service.settle(run)).kind === 'parked') skip('20s');
    expect(await service.ended(run)).toMatchObject({ status: 'completed', result: 'saved' });
    expect((await service.view(run)).retrying).toBeNull();
    expect(new Set(outside.hits.map(({ headers }) => headers['idempotency-key'])).size).toBe(1);
  });

  test('an external call that is answered 503 is put to a person', async () => {
    const { service, begin } = await open();
    outside.tools.pay = () => DOWN;
    const run = await begin('pay');
    await service.settle(run);
    expect(await service.pending(run)).toMatchObject([{ kind: 'unknown_outcome' }]);
  });

  test('an external call waits while nothing can be sent, and is approved only once', async () => {
    const closed = `http://127.0.0.1:${await closedPort()}/`;
    const { service, begin } = await open((config) => (config.tools.pay.url = closed));
    const run = await begin('pay', { agent: 'clerk' });
    await service.decide((await service.pending(run))[0], { decision: 'approve' });
    for (let tries = 0; tries < 3; tries++) expect((await service.settle(run)).reason).toBe('outage');
    expect(await service.approvals(run)).toHaveLength(1);
  });

  test('a Retry-After is heeded', async () => {
    const { service, begin } = await open();
    outside.tools.look = () => ({ status: 429, headers: { 'retry-after': '120' } });
    expect((await service.settle(await begin())).retryAfterMs).toBe(120_000);
  });

  test('after 30 minutes the run fails, and a plain replay makes the call again under its key', async () => {
    const { service, begin } = await open();
    outside.tools.save = () => DOWN;
    const run = await begin('save');
    await service.settle(run);
    skip('29m');
    expect((await service.settle(run)).kind).toBe('parked');
    skip('1m');
    const { outcome } = await service.settle(run);
    await service.services.finalizer.finalize(run, outcome);
    expect((await service.view(run)).error).toEqual({
      code: 'tool_unavailable',
      message: 'The tool save has been unavailable for 30m. HTTP 503: down',
    });

    outside.tools.save = () => 'saved';
    expect((await service.ended(await service.replay(run))).result).toBe('saved');
    expect(outside.hits.at(-1)!.headers['idempotency-key']).toBe(`${run}-2`);
  });

  test('with `tell_model`, the model gets an error result instead', async () => {
    const { service, begin } = await open((config) =>
      Object.assign(config.tools.look, { retry_for: '1m', on_unavailable: 'tell_model' }),
    );
    outside.tools.look = () => DOWN;
    const run = await begin();
    await service.settle(run);
    skip('1m');
    expect(await service.ended(run)).toMatchObject({
      status: 'failed',
      result: expect.stringMatching(/unavailable for 1m/),
    });
  });

  test('a call is tried once more if the service itself was down past `retry_for`', async () => {
    const { service, begin } = await open();
    outside.tools.look = () => DOWN;
    const runs = [await begin(), await begin(), await begin(), await begin()];
    for (const run of runs) await service.settle(run);
    skip('3h');
    outside.tools.look = () => 'up';
    for (const run of runs) expect((await service.ended(run)).result).toBe('up');
  });

  test('runs share one probe while the endpoint is down, and return a few at a time', async () => {
    const { service, begin } = await open();
    const { store } = service.services;
    outside.tools.look = () => DOWN;
    const runs = await Promise.all(Array.from({ length: 20 }, () => begin()));
    for (const run of runs) await service.settle(run);
    for (const run of runs) await service.settle(run);
    expect(outside.hits.length).toBe(3);

    outside.tools.look = () => 'up';
    skip('20s');
    const batches: number[] = [];
    while (batches.reduce((sum, size) => sum + size, 0) < runs.length && batches.length < 40) {
      await wakeAfterOutages(store);
      const woken = await service.takeWakeUps();
      for (const [run] of woken) await service.ended(run);
      batches.push(woken.length);
      skip('600ms');
    }
    expect(batches.slice(0, 2)).toEqual([1, 1]);
    expect(batches.reduce((sum, size) => sum + size)).toBe(20);
  });

  test('one call that the endpoint cannot take holds up no other', async () => {
    const { service, begin } = await open();
    outside.tools.look = () => DOWN;
    const cursed = await begin();
    for (let tries = 0; tries < 5; tries++) await service.settle(cursed);
    outside.tools.look = () => 'fine';
    expect((await service.ended(await begin())).result).toBe('fine');
  });

  test('a user’s own tool that throws `ToolUnavailable` is waited for', async () => {
    const { service, begin } = await open((_, service) =>
      service.module('own', `{ description: 'Own', run() { throw new ToolUnavailable('No pool.'); } }`),
    );
    expect((await service.settle(await begin('own'))).reason).toBe('outage');
  });

  test.each(['http', 'sse'])(
    'a run does not start without the tools of an MCP server (%s) that is down',
    async (type) => {
      const url = `http://127.0.0.1:${await closedPort()}/mcp`;
      const { service } = await open((config) => {
        config.mcp_servers = { shop: { url, type, retry_for: '5m' } };
        config.agents.free.tools = ['shop__*'];
      });
      const task = outside.task(answer('Sorry.'));
      const run = await service.submit(task, { agent: 'free' });
      expect(await service.model(run, 1)).toMatchObject({ kind: 'parked', reason: 'outage' });
      skip('5m');
      await service.advance(run);
      expect((await service.view(run)).error).toMatchObject({
        code: 'tool_unavailable',
        message: expect.stringMatching(/^The server shop/),
      });
      expect(task.requests).toEqual([]);
    },
  );

  test('a task waits for a remote agent that is down', async () => {
    const url = `http://127.0.0.1:${await closedPort()}/`;
    const { service } = await open((config) => {
      config.remote_agents = { far: { url } };
      config.agents.free.delegates = ['far'];
    });
    const run = await service.begin(outside.task(use('delegate', { agent: 'far', task: 'Go' })));
    expect((await service.settle(run)).reason).toBe('outage');
  });
});
