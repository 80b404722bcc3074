// No step begins under a pause, and no allowance is passed without a person.
import { type Books, type Violation, groupBy, indexBy } from './books.js';
import { type ModelCall, type Order, type Pause, type ToolCall, centsOf } from './ledger.js';

/** A call that arrives under a pause was in flight, unless something that it follows from came after the pause's reply. */
export function checkPauses(books: Books): Violation[] {
  const { pauses, modelCalls, toolCalls } = books.ledger;
  const calls = [...modelCalls, ...toolCalls];
  return pauses.flatMap((pause) =>
    calls.flatMap((call) => {
      const order = call.at > pause.from && call.at < pause.to && books.orderOf(call);
      if (!order || !covers(books, pause, order, call) || books.earliestClaimOf(call) <= pause.from)
        return [];
      const what = `${call.id} began under a pause of ${pause.agent ?? pause.tool ?? pause.run ?? 'the tenant'}`;
      return { promise: 'pause' as const, run: order.name, what };
    }),
  );
}

function covers(
  books: Books,
  { agent, tool, run }: Pause,
  order: Order,
  call: ModelCall | ToolCall,
): boolean {
  if (tool) return 'tool' in call && call.tool === tool;
  // The replay that goes on after a stop is another run.
  if (run) return order.name === run && !order.stops.some(({ to }) => to < call.at);
  // An agent is paused so that a fix can be rehearsed. Every other pause holds a rehearsal too.
  if (agent && order.rehearsal) return false;
  const isSubAgent = ('tool' in call ? books.reply(call.ref) : call)?.conversation.includes('/');
  return !agent || order.agents.slice(0, isSubAgent ? 2 : 1).includes(agent);
}

/** One call of `refund`, however often it was sent. */
interface Refund {
  /** The first order of its run's family. */
  family: string;
  cents: number;
  /** It was claimed after `since`, and first arrived `at`. */
  since: number;
  at: number;
  wasPaid: boolean;
  isApproved: boolean;
  /** The product has asked what became of it, so it does not know that nothing did. */
  wasInDoubt: boolean;
}

export function checkAllowances(books: Books): Violation[] {
  const { orders, limits, refundedToday } = books.ledger;
  const refunds = refundsOf(books);
  const refundsIn = indexBy(refunds, ({ family }) => family);
  const checkAccount = (run: string, own: Refund[], limit: number, reported: number | undefined) =>
    [...findOverdraft(own, limit), ...findMiscount(own, reported)].map((what) => ({
      promise: 3 as const,
      run,
      what,
    }));
  const hasAllEnded = orders.every(({ end, rehearsal }) => rehearsal ?? end?.status === 'completed');
  return [
    ...orders.flatMap(({ name, refunded }) =>
      checkAccount(name, refundsIn(name), limits.refundsPerRun, refunded),
    ),
    ...(refundedToday === undefined
      ? []
      : checkAccount('the day', refunds, limits.refundsPerDay, hasAllEnded ? refundedToday : undefined)),
  ];
}

function refundsOf(books: Books): Refund[] {
  const all = books.ledger.toolCalls.filter(({ tool }) => tool === 'refund');
  return groupBy(all, ({ key }) => key).map((sends) => {
    const first = sends[0]!;
    const order = books.orderOf(first);
    const wasDecided = (how: string) =>
      books.decisionsOf(order?.name).some(({ ref, decision }) => ref === first.ref && decision === how);
    return {
      family: order?.replay?.of ?? order?.name ?? '',
      cents: centsOf(first.amount!),
      since: books.earliestClaimOf(first),
      at: first.at,
      wasPaid: sends.some(({ tookEffect }) => tookEffect),
      isApproved: wasDecided('approve'),
      wasInDoubt: wasDecided('retry'),
    };
  });
}

const totalOf = (refunds: Refund[]) => refunds.reduce((sum, { cents }) => sum + cents, 0);

/** At any moment, what is yet to be paid unasked must fit beside all that has been paid, approved or not. */
function findOverdraft(refunds: Refund[], limit: number): string[] {
  const paid = refunds.filter(({ wasPaid }) => wasPaid);
  const unasked = paid.filter(({ isApproved }) => !isApproved);
  for (const { since: moment } of unasked) {
    const before = totalOf(paid.filter(({ at }) => at < moment));
    const after = totalOf(unasked.filter(({ since }) => since >= moment));
    if (before + after > centsOf(limit))
      return [`${after / 100} was refunded unasked on top of ${before / 100}, and the allowance is ${limit}`];
  }
  return [];
}

function findMiscount(refunds: Refund[], reported: number | undefined): string[] {
  const used = totalOf(refunds.filter(({ wasPaid, wasInDoubt }) => wasPaid || wasInDoubt)) / 100;
  return reported === undefined || reported === used
    ? []
    : [`refunds have used ${used} of the allowance, and the product says ${reported}`];
}
