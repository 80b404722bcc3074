// Takes every path through today's workflows, and replays each history. To save these histories beside the older ones:
// PERDURE_SAVE_HISTORIES=<label> npm run test:extended -- determinism
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, expect, test } from '@jest/globals';
import { historyToJSON } from '@temporalio/common/proto-utils';
import { Worker } from '@temporalio/worker';
import { CLIS_BIN, whyNoClis } from '../support/clis.js';
import { BUILT, FOLDER, installQuietRuntime } from '../support/histories.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { answer, configFor, use } from '../support/outside.js';
import { Service } from '../support/service.js';
import { never, until } from '../support/until.js';

const outside = useOutside();
const defer = useCleanup(afterAll);
installQuietRuntime();

test('every path through the workflow is deterministic', async () => {
  const config = configFor(outside);
  config.agents.hasty = { ...config.agents.clerk, approval: { timeout: '100ms' } };
  config.agents.oneshot = { ...config.agents.clerk, strategy: 'single' };
  config.agents.batched = {
    ...config.agents.clerk,
    tools: ['save', 'write_file', 'read_file'],
    approval: { batch: true },
  };
  config.agents.boss = { model: 'small', tools: ['python', 'pay', 'look'], delegates: ['batched'] };
  const directed = (strategy: string, options: object) => ({
    model: 'small',
    strategy,
    options,
    delegates: ['clerk'],
  });
  config.agents.planned = directed('planner', { approve: 'plan', dispatch: false });
  config.agents.coordinated = directed('coordinator', { stop: { max_messages: 2 } });
  config.agents.piped = directed('pipeline', {
    steps: [{ id: 'each', map: [1, 2, 3], concurrency: 2, steps: [{ id: 'one', agent: 'clerk' }] }],
  });
  config.quotas = { poor: { usd_per_day: 0 } };
  config.agents.clerk.max_parallel_calls = 2;
  config.strategies = { own: './own.js' };
  config.agents.own = { model: 'small', strategy: 'own' };
  config.coding_clis = { codex: `${CLIS_BIN}/codex` };
  config.agents.coder = {
    model: 'small',
    strategy: 'cli',
    options: { cli: 'codex' },
    tools: ['look', 'shell'],
  };
  config.agents.caller = { model: 'small', strategy: 'call', options: { tool: 'look' }, tools: ['look'] };
  config.agents.watched = config.agents.oneshot;
  const hook = { url: `${outside.url}/tool/hook`, format: 'slack', retry_after: ['100ms', '1h'] };
  config.webhooks = { chat: { ...hook, agents: ['watched'] } };
  const service = new Service(defer, config);
  service.write(
    'own.js',
    "export default { run: async ({ input, think }) => (await think('only', { task: input })).output };",
  );
  await service.start();
  const client = await service.temporal();
  const decideNext = async (run: any, decision: string) =>
    service.decide((await service.pending(run))[0], { decision });
  const firstWorkflow = (query: string) =>
    until(query, async () => {
      for await (const { workflowId } of client.workflow.list({ query })) return { id: workflowId };
      return undefined;
    });

  const paths: Record<string, () => Promise<any>> = {
    single: () => service.complete(outside.task(answer('ok')), { agent: 'oneshot' }),
    react: () => service.complete(outside.task({ calls: [['look'], ['look'], ['look']] }, answer('ok'))),
    expired: () => service.complete(outside.task(use('pay'), answer('ok')), { agent: 'hasty' }),
    failed: async () =>
      service.reach(await service.submit(outside.task({ error: { status: 400 } })), 'failed'),
    'parked-on-approval': async () =>
      service.reach(await service.submit(outside.task(use('pay'))), 'waiting'),
    async 'approved-then-unknown'() {
      outside.tools.pay = () => ({ status: 504 });
      const run = await service.submit(outside.task(use('pay'), answer('ok')));
      await client.workflow.getHandle((await service.reach(run, 'waiting')).id).signal('decide', 'junk');
      await decideNext(run, 'approve');
      await decideNext(run, 'done');
      return service.reach(run, 'completed');
    },
    async 'topped-up'() {
      const run = await service.reach(
        await service.submit(outside.task(use('look'), answer('ok')), { budget: { max_turns: 1 } }),
        'waiting',
      );
      return service.reach(await service.post(`/v1/runs/${run.id}/budget`, { max_turns: 2 }), 'completed');
    },
    async batch() {
      const run = await service.submit(
        outside.task(
          { calls: [['save'], ['write_file', { path: 'f', content: '' }], ['read_file', { path: 'f' }]] },
          answer('ok'),
        ),
        { agent: 'batched' },
      );
      await decideNext(run, 'approve');
      return service.reach(run, 'completed');
    },
    async 'held-by-quota'() {
      const { key } = await service.post('/v1/keys', { tenant: 'poor', roles: ['submit'] });
      return service.post(
        '/v1/runs?wait=60',
        { agent: 'clerk', input: 'x' },
        { authorization: `Bearer ${key}` },
      );
    },
    delegate() {
      const writers = ['a', 'b'].map((path) =>
        outside.task(use('write_file', { path, content: '' }), answer('ok')),
      );
      const calls = writers.map(({ input }): [string, object] => ['delegate', { task: input }]);
      return service.complete(outside.task({ calls }, answer('ok')), { agent: 'boss' });
    },
    async script() {
      const code = 'from perdure import tools\ntools.look()\ntools.pay()';
      const run = await service.submit(outside.task(use('python', { code }), answer('ok')), {
        agent: 'boss',
      });
      await service.pending(run);
      await until(
        'the script to be suspended',
        async () => !(await client.workflow.getHandle(run.id).describe()).raw.pendingActivities?.length,
      );
      return run;
    },
    planner: async () =>
      service.reach(
        await service.submit(outside.task(answer('{"goal": "g", "milestone": "m"}')), { agent: 'planned' }),
        'waiting',
      ),
    coordinator: () => service.complete(outside.task(answer('ok')), { agent: 'coordinated' }),
    pipeline: () => service.complete(outside.task(answer('ok')), { agent: 'piped' }),
    ...(!whyNoClis && {
      cli: () => service.complete(outside.task(use('look'), answer('ok')), { agent: 'coder' }),
    }),
    call: () => service.complete(outside.task(), { agent: 'caller', input: '{}' }),
    'own-strategy': () => service.complete(outside.task(answer('ok')), { agent: 'own' }),
    async 'webhook-waiting-to-retry'() {
      outside.tools.hook = () => ({ status: 500 });
      const run = await service.complete(outside.task(answer('ok')), { agent: 'watched' });
      await until(
        'two attempts',
        async () => (await service.get(`/v1/deliveries?run_id=${run.id}`)).data[0]?.attempts.length === 2,
      );
      return firstWorkflow('WorkflowType = "deliverWebhook"');
    },
    async 'schedule-replaced'() {
      const run = { agent: 'clerk', input: outside.task(use('pay')).input };
      await service.request('PUT', '/v1/schedules/often', { cron: '* * * * * *', overlap: 'replace', run });
      await until(
        'a second run',
        async () => (await service.get('/v1/schedules/often/fires')).data.length > 1,
      );
      await service.request('DELETE', '/v1/schedules/often');
      return firstWorkflow('WorkflowType = "scheduledRun" and ExecutionStatus = "Completed"');
    },
    'schedule-waiting': () => firstWorkflow('WorkflowType = "scheduledRun" and ExecutionStatus = "Running"'),
    async cancelled() {
      outside.tools.look = never;
      const run = await service.submit(outside.task({ calls: [['look'], ['pay']] }));
      await until('the call', async () => (await service.steps(run))[1]?.status === 'running');
      return service.reach(await service.post(`/v1/runs/${run.id}/cancel`), 'cancelled');
    },
  };

  for (const [name, take] of Object.entries(paths)) {
    const { id } = await take();
    const workflow = client.workflow.getHandle(id);
    await until('the workflow to rest', async () => {
      const { raw } = await workflow.describe();
      return !raw.pendingActivities?.length && !raw.pendingWorkflowTask;
    });
    const history = await workflow.fetchHistory();
    await expect(Worker.runReplayHistory({ workflowBundle: BUILT }, history)).resolves.toBeUndefined();
    const label = process.env.PERDURE_SAVE_HISTORIES;
    if (label) writeFileSync(join(FOLDER, `${label}-${name}.json`), withoutMachine(historyToJSON(history)));
  }
});

/** A history names its worker's host, and its stack traces name local paths. */
function withoutMachine(json: string): string {
  const isLocal = (key: string) => ['identity', 'stackTrace'].includes(key);
  return `${JSON.stringify(JSON.parse(json), (key, value) => (isLocal(key) ? undefined : key === 'taskQueue' ? { name: 'perdure' } : value))}\n`;
}
