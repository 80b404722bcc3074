// A mutant shows that the checker notices one fault of the product's. These books show where each newer check draws its line.
import { describe, expect, test } from '@jest/globals';
import { check } from '../chaos/checker.js';
import {
  type Ask,
  type Backtest,
  type Callback,
  type Decision,
  Ledger,
  type ModelCall,
  type Order,
  type Rehearsal,
  type ToolCall,
  answerOf,
  receiptOf,
} from '../chaos/ledger.js';

const [ASKED_AT, ANSWERED_AT, SENT_AT, READ_AT] = [1000, 2000, 3000, 9000];

/** The books of a run whose model asks for some calls, reads their results and answers. */
function booksOf(asked: Pick<Ask, 'kind' | 'seconds'>[], results: string[]) {
  const ledger = new Ledger({ refundsPerRun: 1, refundsPerDay: 100, retryForMs: { stock: 5000 } });
  const call = { conversation: 'job', process: 'worker', isSpoiled: false, billedUsd: 0 };
  const asks = asked.map((ask, position) => ({ ...ask, position, ref: `r0.${position}` }));
  const first: ModelCall = {
    ...call,
    id: 'r0',
    at: ASKED_AT,
    answeredAt: ANSWERED_AT,
    history: [],
    results: [],
    asks,
  };
  const last: ModelCall = { ...call, id: 'r1', at: READ_AT, history: ['r0'], results, asks: [] };
  const order: Order = {
    name: 'job',
    at: 0,
    agents: ['waiter', 'runner'],
    ids: ['run'],
    caps: [{ at: 0, usd: 1 }],
    messages: [],
    stops: [],
    end: { at: READ_AT + 1, runId: 'run', status: 'completed', output: answerOf(last), costUsd: 0 },
  };
  ledger.orders.push(order);
  ledger.modelCalls.push(first, last);
  ledger.notices.push({ runId: 'run', type: 'run.completed', webhookId: 'hook' });

  /** Writes down a request for the call at `position`. Unless that has a result, this one's receipt becomes it. */
  const send = (position: number, fields: Partial<ToolCall> = {}) => {
    const { kind: tool, ref } = asks[position]!;
    const id = `h${ledger.toolCalls.length}`;
    const times = { at: SENT_AT, answeredAt: SENT_AT + 1000 };
    const sent: ToolCall = {
      ...call,
      ...times,
      id,
      tool,
      ref,
      key: ref,
      sent: {},
      tookEffect: true,
      ...fields,
    };
    ledger.toolCalls.push(sent);
    results[position] ??= receiptOf(sent);
  };
  const decide = (position: number, decision: Decision['decision']) =>
    ledger.decisions.push({
      at: ANSWERED_AT + 1,
      run: 'job',
      approvalId: `approval ${position}`,
      ref: asks[position]!.ref,
      decision,
      allowed: {},
      wasWarned: false,
      reply: 'accepted',
    });
  return { ledger, order, send, decide, broken: () => check(ledger).map(({ promise }) => promise) };
}

describe('time', () => {
  test.each([
    [7, []],
    [8, ['wait']],
  ])('a sleep of %i s, with 7 s until the next model call, breaks %j', (seconds, broken) => {
    expect(booksOf([{ kind: 'sleep', seconds }], ['woken']).broken()).toEqual(broken);
  });

  test('a message may end a sleep early', () => {
    const { order, broken } = booksOf([{ kind: 'sleep', seconds: 3600 }], ['woken']);
    order.messages.push(SENT_AT);
    expect(broken()).toEqual([]);
  });

  test('a run may not call its model before its time to start', () => {
    const { order, broken } = booksOf([{ kind: 'sleep', seconds: 1 }], ['woken']);
    order.startsAt = ANSWERED_AT;
    expect(broken()).toEqual(['wait']);
  });
});

test.each([
  ['the two oldest signals', ['signal s1;', 'signal s0;'], []],
  ['one signal twice', ['signal s0;', 'signal s0;'], ['wait']],
  ['a newer signal in place of an older one', ['signal s0;', 'signal s2;'], ['wait']],
  ['a signal of another key', ['signal s0;', 'signal s3;'], ['wait']],
  ['no signal', ['signal s0;', 'Nothing came'], ['wait']],
])('two waits that get %s', (_what, results, expected) => {
  const { ledger, broken } = booksOf([{ kind: 'wait' }, { kind: 'wait' }], results);
  ledger.signals.push(
    ...['r0', 'r0', 'r0', 'r9'].map((key, index) => ({ id: `s${index}`, key, at: SENT_AT })),
  );
  expect(broken()).toEqual(expected);
});

describe('a deferred call whose result is "own"', () => {
  const deferred = (...replies: [text: string, reply: Callback['reply']][]) => {
    const books = booksOf([{ kind: 'render' }], ['own']);
    books.send(0);
    books.ledger.callbacks.push(
      ...replies.map(([text, reply]) => ({ key: 'r0.0', text, reply, at: SENT_AT })),
    );
    return books;
  };

  test('may have had that callback twice, and have refused a rival', () => {
    expect(deferred(['own', 'accepted'], ['own', 'accepted'], ['rival', 'refused']).broken()).toEqual([]);
  });

  test('may have had it in a request whose reply was lost', () => {
    expect(deferred(['own', 'unknown']).broken()).toEqual([]);
  });

  test('may not have accepted a rival too', () => {
    expect(deferred(['own', 'accepted'], ['rival', 'accepted']).broken()).toEqual(['wait']);
  });

  test('may not have refused the same callback again', () => {
    expect(deferred(['own', 'accepted'], ['own', 'refused']).broken()).toEqual(['wait']);
  });

  test('may not have been sent twice', () => {
    const { send, broken } = deferred(['own', 'accepted']);
    send(0);
    expect(broken()).toEqual([2]);
  });
});

test.each([
  ['did r0.0 as h0;', [2]],
  ['failed r0.0 in h0;', []],
])(
  'a replay that sends a deferred call again unasked, after the callback "%s", breaks %j',
  (text, expected) => {
    const { ledger, send, broken } = booksOf([{ kind: 'render' }], [text]);
    send(0);
    send(0, { key: 'again', at: READ_AT + 20 });
    const [original, last] = [ledger.orders[0]!, ledger.modelCalls[1]!];
    const again = { ...last, id: 'r2', conversation: 'again', at: READ_AT + 30, results: ['done'] };
    const end = { ...original.end!, at: READ_AT + 40, output: answerOf(again) };
    const replay = { of: 'job', replies: 1, results: 0 };
    ledger.modelCalls.push(again);
    ledger.orders.push({ ...original, name: 'again', at: READ_AT + 10, replay, end });
    ledger.callbacks.push(
      { key: 'r0.0', text, reply: 'accepted', at: SENT_AT },
      { key: 'again', text: 'done', reply: 'accepted', at: READ_AT + 25 },
    );
    expect(broken()).toEqual(expected);
  },
);

describe('an outage', () => {
  const UNAVAILABLE = { refusal: 503, isSpoiled: true, tookEffect: false } as const;

  test('is never a call’s result', () => {
    const { send, broken } = booksOf([{ kind: 'stock' }], ['HTTP 503']);
    send(0, UNAVAILABLE);
    expect(broken()).toEqual([1]);
  });

  test.each([
    [5000, []],
    [4000, ['wait']],
  ])('that fails a run after %i ms, with a `retry_for` of 5 s, breaks %j', (afterMs, expected) => {
    const { order, send, broken } = booksOf([{ kind: 'stock' }], ['did r0.0 as h1;']);
    send(0, UNAVAILABLE);
    order.stops.push({ from: 0, to: SENT_AT + afterMs, unavailable: 'stock' });
    send(0, { at: READ_AT - 1 });
    expect(broken()).toEqual(expected);
  });
});

describe('a pause', () => {
  const BEFORE_REPLY = { from: ANSWERED_AT - 1, to: SENT_AT + 1 };
  const BEFORE_RESULT = { from: SENT_AT + 1, to: READ_AT + 1 };

  test.each([
    ['of the tenant stops a call that is asked for under it', BEFORE_REPLY, ['pause']],
    ['of a tool stops that tool', { ...BEFORE_REPLY, tool: 'look' }, ['pause']],
    ['of another tool does not', { ...BEFORE_REPLY, tool: 'save' }, []],
    ['of an agent stops its runs', { ...BEFORE_REPLY, agent: 'waiter' }, ['pause']],
    ['of a sub-agent does not stop the run above it', { ...BEFORE_REPLY, agent: 'runner' }, []],
    ['of a run stops a model call whose result came under it', { ...BEFORE_RESULT, run: 'job' }, ['pause']],
    ['of a tool stops no model call', { ...BEFORE_RESULT, tool: 'look' }, []],
    ['lets a call arrive that may have been in flight', { from: ANSWERED_AT + 1, to: SENT_AT + 1 }, []],
    ['is over once its lifting has been asked for', { from: ANSWERED_AT - 1, to: SENT_AT - 1 }, []],
  ])('%s', (_what, pause, expected) => {
    const { ledger, send, broken } = booksOf([{ kind: 'look' }], []);
    send(0);
    ledger.pauses.push(pause);
    expect(broken()).toEqual(expected);
  });
});

describe('an allowance of 1 a run', () => {
  const refunded = (...amounts: number[]) => {
    const books = booksOf(
      amounts.map(() => ({ kind: 'refund' })),
      [],
    );
    amounts.forEach((amount, position) => books.send(position, { amount }));
    return books;
  };

  test('may be used to the last cent', () => {
    expect(refunded(0.1, 0.2, 0.7).broken()).toEqual([]);
  });

  test('may not be passed by a cent', () => {
    expect(refunded(0.1, 0.2, 0.71).broken()).toEqual([3]);
  });

  test('may be passed by a refund that a person has approved', () => {
    const { decide, broken } = refunded(0.9, 0.2);
    decide(1, 'approve');
    expect(broken()).toEqual([]);
  });

  test.each([
    [0.3, []],
    [0.1 + 0.2, [3]],
  ])('whose use of 0.1 and 0.2 is reported as %d breaks %j', (reported, expected) => {
    const { order, broken } = refunded(0.1, 0.2);
    order.refunded = reported;
    expect(broken()).toEqual(expected);
  });

  test('must give back what the tool has refused', () => {
    const { order, send, broken } = booksOf([{ kind: 'refund' }], ['HTTP 402']);
    send(0, { amount: 0.5, refusal: 402, tookEffect: false });
    order.refunded = 0.5;
    expect(broken()).toEqual([3]);
  });

  test('does not stand in for the day’s', () => {
    const { ledger, broken } = refunded(0.5);
    ledger.limits.refundsPerDay = 0.4;
    ledger.refundedToday = 0.5;
    expect(broken()).toEqual([3]);
  });
});

describe('a rehearsal', () => {
  const HELD = 'Done. (The call was held back.)';
  const rehearsed = (...args: Parameters<typeof booksOf>) => {
    const books = booksOf(...args);
    const rehearsal: Rehearsal = { runIds: ['run'], approvals: 0 };
    books.order.rehearsal = rehearsal;
    books.ledger.notices = [];
    return { ...books, rehearsal };
  };

  test('may hold a payment, and tell no webhook of its end', () => {
    expect(rehearsed([{ kind: 'pay' }], [HELD]).broken()).toEqual([]);
  });

  test('may make a read', () => {
    const { send, broken } = rehearsed([{ kind: 'look' }], []);
    send(0);
    expect(broken()).toEqual([]);
  });

  test.each(['save', 'pay', 'render', 'refund'] as const)('may not send %s, even to no effect', (kind) => {
    const { send, broken } = rehearsed([{ kind }], [HELD]);
    send(0, { amount: 0.5, tookEffect: false });
    expect(broken()).toContain(6);
  });

  test('must tell its model that the call was held', () => {
    expect(rehearsed([{ kind: 'save' }], ['It failed.']).broken()).toEqual([6]);
  });

  test('may not open an approval', () => {
    const { rehearsal, broken } = rehearsed([{ kind: 'pay' }], [HELD]);
    rehearsal.approvals = 1;
    expect(broken()).toEqual([6]);
  });

  test('may not reach the webhook', () => {
    const { ledger, broken } = rehearsed([{ kind: 'pay' }], [HELD]);
    ledger.notices.push({ runId: 'run', type: 'run.completed', webhookId: 'hook' });
    expect(broken()).toEqual([6]);
  });

  test.each([
    [{ thread: { latest_run_id: 'real' }, allowance: 0 }, []],
    [{ thread: { latest_run_id: 'run' }, allowance: 0 }, [6]],
    [{ thread: { latest_run_id: 'real' }, allowance: 0.5 }, [6]],
  ])('that leaves %j behind it breaks %j', (after, expected) => {
    const { rehearsal, broken } = rehearsed([{ kind: 'pay' }], [HELD]);
    Object.assign(rehearsal, { before: { thread: { latest_run_id: 'real' }, allowance: 0 }, after });
    expect(broken()).toEqual(expected);
  });

  test('may not count a held refund against the day’s allowance', () => {
    const { ledger, broken } = rehearsed([{ kind: 'refund' }], [HELD]);
    ledger.refundedToday = 0.5;
    expect(broken()).toEqual([3]);
  });

  test.each([
    ['None will come.', []],
    ['signal s0;', [6]],
  ])('whose wait gets "%s" breaks %j', (result, expected) => {
    const { ledger, broken } = rehearsed([{ kind: 'wait' }], [result]);
    ledger.signals.push({ id: 's0', key: 'r0', at: SENT_AT });
    expect(broken()).toEqual(expected);
  });

  test('need not sleep', () => {
    expect(rehearsed([{ kind: 'sleep', seconds: 3600 }], ['woken']).broken()).toEqual([]);
  });

  test.each([
    [{ agent: 'waiter' }, []],
    [{}, ['pause']],
    [{ tool: 'look' }, ['pause']],
    [{ run: 'job' }, ['pause']],
  ])('that reads under a pause of %j breaks %j', (scope, expected) => {
    const { ledger, send, broken } = rehearsed([{ kind: 'look' }], []);
    send(0);
    ledger.pauses.push({ ...scope, from: ANSWERED_AT - 1, to: SENT_AT + 1 });
    expect(broken()).toEqual(expected);
  });

  test('may not send its original’s call again, though that keeps its key', () => {
    const { ledger, order, send } = booksOf([{ kind: 'save' }], []);
    send(0);
    const rehearsal = { of: 'job', until: READ_AT + 3000, runIds: ['other'], approvals: 0 };
    ledger.orders.push({ ...order, name: 'job-rehearsed', at: READ_AT + 1000, rehearsal });
    send(0, { at: READ_AT + 2000 });
    expect(check(ledger)).toMatchObject([{ promise: 6, run: 'job-rehearsed' }]);
  });
});

describe('a backtest with a cap of $1', () => {
  const BEGAN_AT = READ_AT + 1000;

  /** The books of a backtest of one run. With `billedUsd`, its rehearsal has asked the model once. */
  const backtested = (fields: Partial<Backtest> = {}, billedUsd?: number) => {
    const books = booksOf([{ kind: 'sleep', seconds: 1 }], ['woken']);
    const { ledger, order } = books;
    const costUsd = billedUsd ?? 0;
    const report: NonNullable<Backtest['end']> = {
      at: BEGAN_AT + 2000,
      status: 'completed',
      costUsd,
      summary: { same: 1, changed: 0, failed: 0, not_run: 0 },
      runs: [{ runId: 'run', verdict: 'same', reason: null }],
    };
    const backtest: Backtest = {
      name: 'backtest',
      at: BEGAN_AT,
      capUsd: 1,
      isTight: false,
      isUnchanged: false,
      isCancelled: false,
      ids: ['bkt'],
      runs: [{ runId: 'run', order: 'job', status: 'completed' }],
      end: report,
      ...fields,
    };
    const end = { at: report.at, runId: 'tried', status: 'completed', output: 'this is r2;', costUsd };
    const rehearsal = { of: 'job', backtest: 'backtest', runIds: ['tried'], approvals: 0 };
    const caps = [{ at: 0, usd: 5 }];
    ledger.backtests.push(backtest);
    ledger.orders.push({ ...order, name: 'job-candidate', at: BEGAN_AT, caps, end, rehearsal });
    const call = { id: 'r2', at: BEGAN_AT + 1000, conversation: 'job-candidate', asks: [] };
    if (billedUsd !== undefined) ledger.modelCalls.push({ ...ledger.modelCalls[0]!, ...call, billedUsd });
    return { ...books, backtest, report, end };
  };

  test.each([
    [1, []],
    [1.000001, [3]],
  ])('that is billed $%d breaks %j', (billedUsd, expected) => {
    expect(backtested({}, billedUsd).broken()).toEqual(expected);
  });

  test('may not say that it cost less than was billed', () => {
    const { report, broken } = backtested({}, 0.5);
    report.costUsd = 0.49;
    expect(broken()).toEqual([3]);
  });

  test('must end', () => {
    expect(backtested({ end: undefined }).broken()).toEqual(['finish']);
  });

  test('may not complete once a cancel has been accepted', () => {
    expect(backtested({ isCancelled: true }).broken()).toEqual(['finish']);
  });

  test.each(['running', 'failed', 'cancelled'])('may not leave a rehearsal %s for no reason', (status) => {
    const { end, broken } = backtested();
    end.status = status;
    expect(broken()).toEqual(['finish']);
  });

  test('is the only one under its idempotency key', () => {
    expect(backtested({ ids: ['bkt', 'twin'] }).broken()).toEqual([1]);
  });

  test.each([
    ['twice', ['same', 'same'], 2],
    ['not at all', [], 0],
    ['with no verdict', [null], 0],
    ['once, and counts it twice', ['same'], 2],
    ['as changed, and counts it as the same', ['changed'], 1],
  ])('may not list its run %s', (_how, verdicts, same) => {
    const { report, broken } = backtested();
    report.runs = verdicts.map((verdict) => ({ runId: 'run', verdict, reason: null }));
    report.summary.same = same;
    expect(new Set(broken())).toEqual(new Set(['backtest']));
  });

  test.each([
    [{ isTight: true }, []],
    [{ isTight: false }, ['finish']],
  ])('that leaves a run out, with %j, breaks %j', (fields, expected) => {
    const { report, broken } = backtested(fields);
    report.runs = [{ runId: 'run', verdict: 'not_run', reason: 'No money.' }];
    report.summary = { same: 0, not_run: 1 };
    expect(broken()).toEqual(expected);
  });

  describe('that changes nothing', () => {
    test('may reuse every reply', () => {
      expect(backtested({ isUnchanged: true }).broken()).toEqual([]);
    });

    test('may not ask the model about a run that completed', () => {
      expect(backtested({ isUnchanged: true }, 0.01).broken()).toEqual(['backtest']);
    });

    test('may ask it about a run that was cancelled', () => {
      const runs = [{ runId: 'run', order: 'job', status: 'cancelled' }];
      expect(backtested({ isUnchanged: true, runs }, 0.01).broken()).toEqual([]);
    });

    test.each([
      ['during the run', { from: ASKED_AT, to: SENT_AT }, []],
      ['during the backtest', { from: BEGAN_AT, to: BEGAN_AT + 500 }, []],
      ['between the two', { from: READ_AT + 100, to: BEGAN_AT - 100 }, ['backtest']],
    ])('and asks the model, with a tool taken away %s', (_when, span, expected) => {
      const { ledger, broken } = backtested({ isUnchanged: true }, 0.01);
      ledger.withdrawals.push({ replyId: '', ...span });
      expect(broken()).toEqual(expected);
    });
  });
});
