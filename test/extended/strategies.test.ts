// The examples of the docs, one for each strategy, through the same trials.
import { beforeAll, describe, expect, test } from '@jest/globals';
import { addExamples, blocksIn } from '../support/docs.js';
import { useOutside } from '../support/hooks.js';
import { type ModelRequest, type Reply, type Task, answer, use } from '../support/outside.js';
import { useService } from '../support/service.js';
import { approveNext, descendantsOf, json, systemOf, toolsOf } from '../support/trees.js';
import { never, until } from '../support/until.js';

const outside = useOutside();
const service = useService(outside, (service) => {
  const { config } = service;
  Object.assign(config.tools, { lookup: config.tools.look, send_email: config.tools.pay });
  config.agents.scripted = {
    model: 'small',
    tools: ['python', 'lookup', 'send_email'],
    instructions: 'SCRIPT',
  };
  addExamples(config, 'guides/strategies', 'guides/pipelines', 'guides/sub-agents');
  service.write('best-of.ts', blocksIn('guides/strategies', 'ts')[0]!);
});

const STRATEGIES = [
  { strategy: 'react', agent: 'support', output: 'sent' },
  { strategy: 'single', agent: 'sorter', output: 'a draft', hasTools: false },
  { strategy: 'react with delegate', agent: 'manager', output: 'they said: sent' },
  { strategy: 'react with calls from code', agent: 'scripted', output: 'they said: sent' },
  { strategy: 'planner', agent: 'lead', output: 'the summary' },
  { strategy: 'coordinator', agent: 'desk', output: 'APPROVED' },
  { strategy: 'pipeline', agent: 'outreach', output: { sent: ['sent'] } },
  { strategy: 'a user’s own', agent: 'poet', output: 'sent' },
]
  .filter(({ agent }) => agent !== 'scripted' || !process.env.PERDURE_TEST_NO_SANDBOX)
  .map((each) => ({ hasTools: true, ...each }));

/** Whatever the strategy, someone looks up, then sends, which is gated. */
function reply(request: ModelRequest, task: Task, n: number): Reply {
  const [system, tools, { turn, results, userTexts }] = [systemOf(request), toolsOf(request), request];
  const code = `from perdure import tools\ntools.lookup(n=${n})\ntools.send_email(n=${n})\nprint("sent")`;
  if (system.includes('SCRIPT'))
    return turn === 0 ? use('python', { code }) : answer(`they said: ${results[0]}`);
  if (tools.includes('delegate'))
    return turn === 0 ? use('delegate', { task: task.input }) : answer(`they said: ${results[0]}`);
  if (system.includes('You are the dispatcher')) return json({ kind: 'complex' });
  if (system.includes('Break the task'))
    return json({ goal: 'all', milestone: 'm', subtasks: [{ goal: 'send', milestone: 'it is sent' }] });
  if (system.includes('You are the judge')) return json({ met: true, reason: 'seen' });
  if (system.includes('has just been done')) return json({ edits: [] });
  if (system.includes('has been carried out')) return answer('the summary');
  if (system.includes('say APPROVED')) return answer('APPROVED');
  if (userTexts[0]!.startsWith('List the customers')) return json(['one']);
  if (tools.length === 0) return answer('a draft');
  const last = system.includes('"report"') ? json({ outcome: 'done', report: 'sent' }) : answer('sent');
  return [use('lookup', { n }), use('send_email', { n })][turn] ?? last;
}

let trials = 0;

function trial({ agent, output, hasTools }: (typeof STRATEGIES)[number]) {
  const n = ++trials;
  const self = {
    n,
    /** Until this is lifted, the call to look up hangs; or with no tools, the model. */
    isStalled: false,
    task: outside.task((request): Reply | Promise<Reply> =>
      self.isStalled && !hasTools ? never() : { ...reply(request, self.task, n), outputTokens: 100 },
    ),
    hits: () => outside.hits.filter(({ args }) => args.n === n).map(({ tool }) => tool),
    submit: (fields = {}): Promise<any> => service.submit(self.task, { agent, ...fields }),
    midway: (): Promise<unknown> =>
      until('the run to be midway', () => (hasTools ? self.hits() : self.task.requests).length > 0),
    async finish(run: any): Promise<any> {
      if (hasTools) await approveNext(service, run);
      const ended = await service.reach(run, 'completed');
      expect(ended.output).toEqual(output);
      return ended;
    },
  };
  return self;
}

/** How many model calls each strategy makes when nothing goes wrong. */
const usualCalls = new Map<string, number>();

describe.each(STRATEGIES)('$strategy', (each) => {
  const { hasTools } = each;
  const sent = hasTools ? ['look', 'pay'] : [];
  beforeAll(async () => {
    const { submit, finish, task } = trial(each);
    await finish(await submit());
    usualCalls.set(each.agent, task.requests.length);
  });

  if (hasTools) {
    test('sends nothing until it is approved, and shows the approval on the root', async () => {
      const { submit, finish, hits, task } = trial(each);
      const run = await submit();
      const [approval] = await service.pending(run);
      expect(await service.reach(run, 'waiting')).toMatchObject({
        waiting_for: ['approval'],
        pending_approvals: [approval.id],
      });
      expect([approval.tool, hits()]).toEqual(['send_email', ['look']]);
      expect((await finish(run)).usage.cost_usd).toBeCloseTo(task.billedUsd, 9);
      expect(hits()).toEqual(sent);
      expect((await service.events(run)).filter(({ type }) => type.startsWith('approval.'))).toHaveLength(2);
    });
  }

  test('pauses within its budget, and finishes after a top-up', async () => {
    const { submit, finish, hits, task } = trial(each);
    const run = await submit({ budget: hasTools ? { max_usd: 1 } : { max_usd: 0.001 } });
    let cap = 0.001;
    if (hasTools) {
      // Lowered at the approval, so that every strategy runs out in the middle.
      await service.pending(run);
      cap = task.billedUsd + 0.001;
      await service.post(`/v1/runs/${run.id}/budget`, { max_usd: cap });
      await approveNext(service, run);
    }
    const paused = await until('the pause', async () => {
      const now = await service.get(`/v1/runs/${run.id}`);
      return now.waiting_for.includes('budget') && now;
    });
    expect(paused).toMatchObject({ status: 'waiting', budget_shortfall: { limit: 'max_usd' } });
    expect(task.billedUsd).toBeLessThanOrEqual(cap);
    await service.post(`/v1/runs/${run.id}/budget`, { max_usd: 1 });
    const ended = hasTools ? await service.reach(run, 'completed') : await finish(run);
    expect([ended.output, hits(), task.requests.length]).toEqual([
      each.output,
      sent,
      usualCalls.get(each.agent),
    ]);
  });

  test('is cancelled with all below it, and a replay does only what was left', async () => {
    const self = trial(each);
    self.isStalled = !hasTools;
    const run = await self.submit();
    await (hasTools ? service.pending(run) : self.midway());
    await service.reach(await service.post(`/v1/runs/${run.id}/cancel`), 'cancelled');
    expect((await descendantsOf(service, run)).filter(({ ended_at }) => !ended_at)).toEqual([]);
    expect((await service.approvals(run)).map(({ status }) => status)).toEqual(hasTools ? ['cancelled'] : []);

    self.isStalled = false;
    const billedBefore = self.task.billedUsd;
    const replay = await self.finish(await service.replay(run));
    expect(self.hits()).toEqual(sent);
    expect(self.task.requests).toHaveLength(usualCalls.get(each.agent)! + (hasTools ? 0 : 1));
    expect(replay.usage.cost_usd).toBeCloseTo(self.task.billedUsd - billedBefore, 9);

    const again = await service.reach(await service.replay(replay), 'completed');
    expect([again.output, again.usage.model_calls, self.hits()]).toEqual([each.output, 0, sent]);
  });
});

describe('after one SIGKILL in the middle of them all', () => {
  const killed = new Map<string, { self: ReturnType<typeof trial>; run: any }>();
  const hits: any[] = [];
  beforeAll(async () => {
    outside.tools.look = never;
    for (const each of STRATEGIES) {
      const self = Object.assign(trial(each), { isStalled: true });
      killed.set(each.agent, { self, run: await self.submit() });
    }
    for (const { self } of killed.values()) await self.midway();
    await service.kill();
    outside.tools = {};
    for (const { self } of killed.values()) self.isStalled = false;
    await service.start();
    await Promise.all(
      [...killed.values()].map(async (each) => (each.run = await each.self.finish(each.run))),
    );
    hits.push(...outside.hits);
  });

  test.each(STRATEGIES)('$strategy repeats only the call that was in flight', ({ agent, hasTools }) => {
    const { self, run } = killed.get(agent)!;
    expect(run.status).toBe('completed');
    expect(hits.filter(({ args }) => args.n === self.n).map(({ tool }) => tool)).toEqual(
      hasTools ? ['look', 'look', 'pay'] : [],
    );
    expect(self.task.requests).toHaveLength(usualCalls.get(agent)! + (hasTools ? 0 : 1));
  });
});
