import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import Sqlite from 'better-sqlite3';
import { useCleanup, useOutside } from '../support/hooks.js';
import { answer, configFor, use } from '../support/outside.js';
import { Service } from '../support/service.js';
import { until } from '../support/until.js';

const outside = useOutside();
const defer = useCleanup();

test('when Temporal’s state is lost, runs, sub-agents and deliveries go on from the store', async () => {
  const config = configFor(outside);
  config.agents.boss = { model: 'small', delegates: ['clerk'] };
  config.agents.watched = config.agents.clerk;
  config.webhooks = {
    chat: { url: `${outside.url}/tool/hook`, format: 'slack', retry_after: ['1h'], agents: ['watched'] },
  };
  outside.tools.hook = () => ({ status: 500 });
  const service = await new Service(defer, config).start();
  // Its first reply is text that is sent back, and must not be taken for the answer when the run is picked up.
  const corrected = outside.task(answer('not JSON'), use('look'), use('pay'), answer('{"ok":true}'));
  const child = outside.task(use('look'), use('pay'), answer('paid'));
  const runs = [
    await service.submit(corrected, { output_schema: { type: 'object' } }),
    await service.submit(outside.task(use('delegate', { task: child.input }), answer('done')), {
      agent: 'boss',
    }),
  ];
  await service.complete(outside.task(answer('ok')), { agent: 'watched' });
  const approvals = (await Promise.all(runs.map((run) => service.pending(run)))).flat();
  await until(
    'a delivery to fail',
    async () => (await service.get('/v1/deliveries')).data[0]?.attempts.length,
  );

  await service.kill('SIGTERM');
  rmSync(join(service.dir, '.perdure', 'temporal'), { recursive: true });
  outside.tools.hook = () => 'ok';
  await service.start();
  await Promise.all(approvals.map((approval) => service.decide(approval, { decision: 'approve' })));

  const ended = await Promise.all(runs.map((run) => service.reach(run, 'completed')));
  expect(ended.map(({ output }) => output)).toEqual([{ ok: true }, 'done']);
  expect([corrected.requests.length, child.requests.length]).toEqual([4, 3]);
  expect(outside.hits.filter(({ tool }) => tool !== 'hook').map(({ tool }) => tool)).toEqual([
    'look',
    'look',
    'pay',
    'pay',
  ]);
  await until(
    'the delivery',
    async () => (await service.get('/v1/deliveries')).data[0].status === 'delivered',
  );
});

test('a run that was started just as Temporal got a new id keeps its workflow', async () => {
  const service = await new Service(defer, configFor(outside)).start();
  const run = await service.submit(outside.task(use('pay'), answer('paid')));
  const [approval] = await service.pending(run);
  const execution = async () =>
    (await (await service.temporal()).workflow.getHandle(run.id).describe()).runId;
  const before = await execution();

  await service.kill('SIGTERM');
  const database = new Sqlite(join(service.dir, '.perdure', 'perdure.db'));
  database.prepare("update runs set temporal_id = 'the id before the loss'").run();
  database.close();
  await service.start();
  await service.decide(approval, { decision: 'approve' });

  await service.reach(run, 'completed');
  expect(await execution()).toBe(before);
});
