// What goes into a saved folder. Each holds its own config and modules, so only `playModel` must go on suiting old ones.
import { type Outside, type Reply, answer, configFor, use } from './outside.js';
import type { Service } from './service.js';
import { approveNext, descendantsOf, json, systemOf, toolsOf } from './trees.js';
import { until } from './until.js';

export const SECRET = 'a-value-in-the-vault';
export const NOTE = 'The safe is behind the painting';
/** Each call of a tool adds a line to it: the tool, the idempotency key and the secret. */
export const LEDGER = 'calls.log';
export const SAVED = 'saved.json';

export interface Saved {
  key: string;
  schedules: any;
  finished: { id: string; view: any }[];
  /** With how many calls of `pay` each has yet to make. */
  parked: { id: string; agent: string; payments: number }[];
}

const TOOLS = `import { appendFileSync } from 'node:fs';
import { defineTool, z } from 'perdure';
const tool = (name, effect) => defineTool({
  description: name, parameters: z.object({}), effect,
  async run(_, call) {
    appendFileSync('${LEDGER}', [name, call.idempotencyKey, await call.secret('token')].join(' ') + '\\n');
    return 'done';
  },
});
export const [look, pay] = [tool('look', 'read'), tool('pay', 'external')];
`;
const STRATEGY = `export default { async run({ input, act }) { return (await act('only', { task: input })).output; } };\n`;
const SCRIPT = 'from perdure import tools\nopen("made.txt", "a").write("made")\ntools.look()\ntools.pay()';

/** It keeps no state, since it must take up conversations that began in another process. */
export function playModel(outside: Outside): void {
  const task = outside.task((request): Reply => {
    const system = systemOf(request);
    const tools = toolsOf(request);
    if (system.includes('Break the task')) return json({ goal: 'Pay', milestone: 'Paid' });
    if (system.includes('You are the judge')) return json({ met: true, reason: 'Seen' });
    const calls = tools.includes('python')
      ? [use('python', { code: SCRIPT })]
      : tools.includes('pay')
        ? [use('write_file', { path: 'made.txt', content: 'made' }), use('look'), use('pay')]
        : tools.includes('delegate')
          ? [use('delegate', { task: 'Pay.' })]
          : [];
    return (
      calls[request.turn] ??
      (system.includes('needs_help') ? json({ outcome: 'done', report: 'Paid' }) : answer('Paid.'))
    );
  });
  Object.assign(task, { input: '' });
}

export function prepare(service: Service, outside: Outside): void {
  const tools = ['look', 'pay', 'write_file'];
  const agents = {
    react: { tools: [...tools, 'recall'] },
    single: { strategy: 'single' },
    delegating: { delegates: ['react'] },
    scripting: { tools: [...tools, 'python'] },
    planner: { strategy: 'planner', tools, options: { dispatch: false, reflect: false } },
    coordinator: { strategy: 'coordinator', delegates: ['react'], options: { stop: { max_messages: 1 } } },
    pipeline: {
      strategy: 'pipeline',
      delegates: ['react'],
      options: {
        steps: [
          { id: 'first', prompt: 'Think.' },
          { id: 'then', agent: 'react' },
        ],
      },
    },
    own: { strategy: 'own', tools },
  };
  service.write('tools.js', TOOLS);
  service.write('strategy.js', STRATEGY);
  service.config = {
    ...configFor(outside),
    secrets: { token: { vault: true } },
    strategies: { own: './strategy.js' },
    tools: Object.fromEntries(
      ['look', 'pay'].map((name) => [name, { type: 'module', path: './tools.js', export: name }]),
    ),
    agents: Object.fromEntries(
      Object.entries(agents).map(([name, agent]) => [name, { model: 'small', ...agent }]),
    ),
  };
}

/** A finished run and a parked one of each agent, and one that has failed, been cancelled or used up its turns. */
export async function makeRuns(service: Service): Promise<Saved> {
  await service.request('PUT', '/v1/secrets/token', { value: SECRET });
  await service.post('/v1/memory/notes', { scope: 'agent:react', text: NOTE });
  await service.request('PUT', '/v1/schedules/yearly', {
    cron: '@yearly',
    paused: true,
    run: { agent: 'single', input: 'Pay.' },
  });
  const { key } = await service.post('/v1/keys', { tenant: 'default', roles: ['read'] });
  const park = async (agent: string, budget: object = agent === 'single' ? { max_usd: 0.000001 } : {}) =>
    service.reach(
      await service.post('/v1/runs', { agent, input: 'Pay.', files: { 'given.txt': 'given' }, budget }),
      'waiting',
    );

  const [ended, waiting] = [[], []] as [any[], any[]];
  for (const agent of Object.keys(service.config.agents)) {
    ended.push(await finish(service, await park(agent)));
    waiting.push(await park(agent));
  }
  waiting.push(await park('react', { max_turns: 2 }));
  ended.push(
    await service.reach(await service.post(`/v1/runs/${(await park('react')).id}/cancel`), 'cancelled'),
  );
  const failing = { agent: 'react', input: 'Pay.', budget: { max_turns: 1, on_exceeded: 'fail' } };
  ended.push(await service.reach(await service.post('/v1/runs', failing), 'failed'));

  const { workflow } = await service.temporal();
  const finished = [];
  for (const root of [...ended, ...waiting])
    for (const run of [root, ...(await descendantsOf(service, root))]) {
      await until('the workflow to rest', async () => {
        const { raw } = await workflow.getHandle(run.id).describe();
        return !raw.pendingActivities?.length && !raw.pendingWorkflowTask;
      });
      if (ended.includes(root)) finished.push({ id: run.id, view: await viewOf(service, run) });
    }
  return {
    key,
    schedules: await service.get('/v1/schedules'),
    finished,
    parked: waiting.map(({ id, agent }) => ({ id, agent, payments: agent === 'single' ? 0 : 1 })),
  };
}

/** Gives a parked run whatever it waits for. */
export async function finish(service: Service, { id }: { id: string }): Promise<any> {
  const { waiting_for, agent } = await service.get(`/v1/runs/${id}`);
  if (waiting_for.includes('budget'))
    await service.post(`/v1/runs/${id}/budget`, { max_usd: 5, max_turns: 60 });
  if (agent !== 'single') await approveNext(service, { id });
  return service.reach({ id }, 'completed');
}

export async function viewOf(service: Service, run: { id: string }) {
  const path = `/v1/runs/${run.id}`;
  const files: Record<string, string> = {};
  for (const file of (await service.get(`${path}/files`)).data)
    files[file.path] = await service.get(`${path}/files/${file.path}`);
  return {
    run: await service.get(path),
    steps: await service.steps(run),
    events: await service.events(run),
    approvals: await service.approvals(run),
    files,
  };
}
