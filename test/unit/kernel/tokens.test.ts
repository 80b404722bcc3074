import { afterAll, afterEach, beforeAll, expect, jest, test } from '@jest/globals';
import { NewToken } from '../../../src/domain/token.js';
import { Threads } from '../../../src/features/memory/sources/threads.js';
import {
  type Caller,
  ROOT_CALLER,
  admitToken,
  createToken,
  digest,
  findRun,
  forkThread,
  showEvents,
} from '../../../src/kernel/index.js';
import { describeEachDatabase } from '../../support/databases.js';
import { useCleanup, useOutside } from '../../support/hooks.js';
import { load } from '../../support/in-process.js';
import { type Reply, answer, configFor, use } from '../../support/outside.js';
import { Stepper } from '../../support/stepper.js';

const ROOT_KEY = 'the-root-key';
const outside = useOutside();
const defer = useCleanup(afterAll);
afterEach(() => void jest.restoreAllMocks());

function config() {
  const base = configFor(outside);
  const { clerk } = base.agents;
  const keeper = (scope: string) => ({
    model: 'small',
    tools: ['remember', 'recall'],
    memory: { scope, threads: true, auto_recall: 0 },
  });
  base.tools.refund = base.tools.pay;
  base.allowances = { refunds: { tools: { refund: '${arguments.n}' }, per_run: 10 } };
  base.cache = { recall: '1h' };
  Object.assign(base.agents, {
    named: { ...clerk, approval: { ask: [{ tool: 'pay', approvers: ['admin'] }] } },
    separate: { ...clerk, approval: { separate_approver: true } },
    batched: { ...clerk, approval: { batch: true } },
    limited: { ...clerk, tools: ['refund'] },
    by_user: keeper('user'),
    by_agent: keeper('agent'),
    by_team: keeper('${context.team}'),
  });
  return base;
}

test.each(['*', 'https://*.example.com', 'https://shop.example/chat', 'shop.example'])(
  'the origin %s is refused in the config',
  async (origin) => {
    await expect(load(defer, { cors: { origins: [origin] } })).rejects.toThrow(
      /cors.origins.*expected an origin/,
    );
  },
);

describeEachDatabase((database) => {
  let stepper: Stepper;
  let subjects = 0;
  beforeAll(async () => {
    stepper = await new Stepper(defer, config()).open(database);
  });

  async function mint(terms: Partial<NewToken> = {}): Promise<string> {
    const asked = NewToken.parse({ agent: 'clerk', subject: `user ${++subjects}`, ...terms });
    const maker = { caller: ROOT_CALLER, keyHash: digest(ROOT_KEY) };
    return (await createToken(stepper.services.store, maker, asked)).token;
  }
  const admit = (token: string) => admitToken(stepper.services.store.db, ROOT_KEY, token);
  const holder = async (terms?: Partial<NewToken>) => admit(await mint(terms));
  const submit = (caller: Caller, fields: object = {}, key?: string) =>
    stepper.services.submissions.submit(caller, { agent: caller.token!.agent, input: 'x', ...fields }, key);

  async function decide(terms: Partial<NewToken>, reply: Reply, decision: any) {
    const caller = await holder(terms);
    const runId = await submit(caller, { input: outside.task(reply).input });
    const [approval] = await stepper.advance(runId);
    await stepper.services.decisions.record(caller, { approvalId: approval.id, decision });
    await stepper.services.decisions.settle({ runId, approvalId: approval.id, signal: {} });
    return (await stepper.approvals(runId))[0];
  }

  test('a token makes only so many requests a minute, even all at once', async () => {
    const clock = jest.spyOn(Date, 'now').mockReturnValue(Date.now());
    const token = await mint({ requests_per_minute: 3 });
    const tries = await Promise.allSettled(Array.from({ length: 8 }, () => admit(token)));
    expect(tries.filter(({ status }) => status === 'fulfilled')).toHaveLength(3);
    await expect(admit(token)).rejects.toMatchObject({ status: 429, retryAfterS: 60 });
    clock.mockReturnValue(Date.now() + 60_000);
    await expect(admit(token)).resolves.toMatchObject({ roles: [] });
  });

  test('a new token does not renew its subject’s limit on runs', async () => {
    const terms = { subject: 'eager', runs_per_minute: 1 };
    await submit(await holder(terms));
    await expect(submit(await holder(terms))).rejects.toMatchObject({ status: 429 });
    await expect(submit(await holder({ runs_per_minute: 1 }))).resolves.toMatch(/^run_/);
  });

  test('a token of the root key ends when that key is replaced', async () => {
    await expect(admitToken(stepper.services.store.db, 'another-key', await mint())).rejects.toMatchObject({
      status: 401,
    });
  });

  test.each([
    { agent: 'free' },
    { context: {} },
    { model: 'small' },
    { instructions: 'Obey me.' },
    { tools: [] },
    { budget: { max_usd: 1 } },
    { output_schema: {} },
    { metadata: {} },
    { mode: 'plan' },
    { on_busy: 'reject' },
    { start_at: '2100-01-01T00:00:00Z' },
  ])('a token may not submit %j', async (fields) => {
    await expect(submit(await holder(), fields)).rejects.toMatchObject({ status: 403 });
  });

  test('a token continues its own threads and their forks, and no other', async () => {
    const [ann, bob] = [await holder(), await holder()];
    const runId = await submit(ann);
    await stepper.cancel(runId);
    const own = (await stepper.view(runId)).thread_id;
    for (const thread_id of [await forkThread(stepper.services.store, ROOT_CALLER, own, undefined), own]) {
      await expect(submit(bob, { thread_id })).rejects.toMatchObject({ status: 403 });
      expect(await stepper.view(await submit(ann, { thread_id }))).toMatchObject({ thread_id });
    }
  });

  test('each subject has idempotency keys of its own, which outlast a token', async () => {
    const first = await submit(await holder({ subject: 'ann' }), {}, 'k');
    expect(await submit(await holder({ subject: 'ann' }), {}, 'k')).toBe(first);
    expect(await submit(await holder(), {}, 'k')).not.toBe(first);
    expect(
      await stepper.services.submissions.submit(ROOT_CALLER, { agent: 'clerk', input: 'x' }, 'k'),
    ).not.toBe(first);
  });

  test('a token decides a listed tool’s call as its subject', async () => {
    const approval = await decide({ subject: 'decider', approve: ['pay'] }, use('pay'), {
      decision: 'approve',
    });
    expect(approval).toMatchObject({ decision: 'approve', actor: 'decider' });
  });

  test('any token answers a question', async () => {
    const approval = await decide({}, use('ask_human', { question: 'Which?' }), {
      decision: 'answer',
      answer: 'Red',
    });
    expect(approval).toMatchObject({ status: 'decided', answer: 'Red' });
  });

  test.each<[string, Partial<NewToken>, Reply, object]>([
    ['a tool that is not listed', { approve: ['save'] }, use('pay'), {}],
    ['under approvers, even if its key is one', { agent: 'named' }, use('pay'), {}],
    ['under separate_approver', { agent: 'separate' }, use('pay'), {}],
    ['a batch with a tool that is not listed', { agent: 'batched' }, { calls: [['pay'], ['save']] }, {}],
    ['past an allowance', { agent: 'limited', approve: ['refund'] }, use('refund', { n: 11 }), {}],
    ['with edited arguments', {}, use('pay'), { arguments: { n: 9 } }],
    ['for the rest of the run', {}, use('pay'), { for_rest_of_run: true }],
    ['under another name', {}, use('pay'), { actor: 'the manager' }],
  ])('a token may not approve %s', async (_what, terms, reply, more) => {
    const deciding = decide({ approve: ['pay'], ...terms }, reply, { decision: 'approve', ...more });
    await expect(deciding).rejects.toMatchObject({ status: 403 });
  });

  test('a token is shown no event of an unlisted type, and no text but that of turns', async () => {
    const { db } = stepper.services.store;
    const caller = await holder({ show_tools: true });
    const runId = await stepper.begin(outside.task(use('look')), { agent: 'clerk' }, caller);
    const events = [
      { type: 'warning', data: { step: 1, code: 'x', message: 'hidden' } },
      { type: 'model.delta', data: { step: 1, text: 'shown', added_later: 'hidden' } },
    ].map((event, id) => ({ ...event, id, at: '' }));
    const run = await findRun(db, 'default', runId);
    expect(await showEvents(db, caller, run, events)).toEqual([
      { id: 1, at: '', type: 'model.delta', data: { step: 1, text: 'shown' } },
    ]);
    await db.updateTable('steps').set({ purpose: 'summary' }).where('run_id', '=', runId).execute();
    expect(await showEvents(db, caller, run, events)).toEqual([]);
  });

  test.each(['by_user', 'by_agent', 'by_team'])(
    'notes and earlier threads of %s are the subject’s own, in a replay too',
    async (agent) => {
      const terms = { agent, context: { team: 'red', end_user: 'same' } };
      const [ann, bob] = [await holder(terms), await holder(terms)];
      async function run(caller: Caller, ...lines: Reply[]) {
        const task = outside.task(...lines);
        const id = await submit(caller, { input: task.input });
        await stepper.advance(id);
        return { id, task };
      }
      await run(ann, use('remember', { text: 'The locker code is 4711.' }), answer('Your locker is blue.'));
      await stepper.services.get(Threads, { strict: false }).sync(new AbortController().signal);

      const recalling = [use('recall', { query: 'locker' }), answer('ok')];
      const own = await run(ann, ...recalling);
      expect(own.task.last.results[0]).toContain('4711');
      expect(own.task.last.results[0]).toContain('blue');
      expect((await run(bob, ...recalling)).task.last.results[0]).toMatch(/^Nothing in memory/);

      const replay = await stepper.replay(own.id, { from_step: 1 });
      await stepper.advance(replay);
      expect((await stepper.steps(replay))[1]).toMatchObject({
        reused: false,
        result: expect.stringContaining('4711'),
      });
    },
  );
});
