// Words and figures that the command line and the console show alike.
import type { Approval, DecisionSource } from '../../domain/approval.js';
import type { Run } from '../../domain/run.js';
import type { Step, VerdictKind } from '../../domain/step.js';
import type { RunWait, WaitKind } from '../../domain/wait.js';

export function usd(amount: number): string {
  const isSmall = amount > 0 && amount < 0.1;
  const digits = isSmall
    ? { maximumSignificantDigits: 2 }
    : { minimumFractionDigits: 2, maximumFractionDigits: 2 };
  return `$${amount.toLocaleString('en', digits)}`;
}

/** A limit is what someone has set, so it is never rounded. */
export function usdLimit(amount: number): string {
  return `$${amount.toLocaleString('en', { minimumFractionDigits: 2, maximumFractionDigits: 9 })}`;
}

/** Has a decimal only where the share would otherwise read as none or all. */
export function percent(share: number): string {
  const isAtEdge = share < 0.01 || share > 0.99;
  return share.toLocaleString('en', { style: 'percent', maximumFractionDigits: isAtEdge ? 2 : 0 });
}

export function duration(ms: number): string {
  const seconds = Math.round(ms / 1000);
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (seconds < 60) return `${(ms / 1000).toFixed(1)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor((seconds % 3600) / 60)} min`;
}

export function elapsed({ started_at, ended_at }: Pick<Run, 'started_at' | 'ended_at'>): string {
  return started_at && ended_at ? duration(Date.parse(ended_at) - Date.parse(started_at)) : '';
}

const UNITS = [
  ['day', 86_400],
  ['hour', 3600],
  ['minute', 60],
] as const;

export function relativeTime(timestamp: string): string {
  const seconds = (Date.parse(timestamp) - Date.now()) / 1000;
  const unit = UNITS.find(([, size]) => Math.abs(seconds) >= size);
  if (!unit) return seconds > 5 ? 'in under a minute' : 'just now';
  return new Intl.RelativeTimeFormat('en').format(Math.trunc(seconds / unit[1]), unit[0]);
}

export function count(number: number, noun: string): string {
  return `${number.toLocaleString('en')} ${noun}${number === 1 ? '' : 's'}`;
}

export function oneLine(text: string, maxChars: number): string {
  const chars = [
    ...text
      .slice(0, maxChars * 8)
      .replace(/\s+/g, ' ')
      .trim(),
  ];
  return chars.length > maxChars ? `${chars.slice(0, maxChars - 1).join('')}…` : chars.join('');
}

export function asText(value: unknown): string {
  return typeof value === 'string' ? value : JSON.stringify(value, null, 2);
}

/** A call's arguments in a few words. */
export function gistOf(args: Record<string, unknown> | null, maxChars = 100): string {
  const entries = Object.entries(args ?? {});
  const main =
    args?.command ?? args?.path ?? args?.task ?? (entries.length === 1 ? entries[0]?.[1] : undefined);
  const listed = () =>
    entries
      .map(([name, value]) => `${name}: ${typeof value === 'string' ? value : JSON.stringify(value)}`)
      .join(', ');
  return oneLine(typeof main === 'string' ? main : listed(), maxChars);
}

/** The title that a strategy gave the step, or else its tool or model. */
export function nameOfStep(step: Step, maxChars = 100): string {
  return step.kind === 'tool' && step.title ? oneLine(step.title, maxChars) : step.name;
}

/** A time to the second, in the reader's own zone. */
export function localTime(timestamp: string): string {
  const style = { dateStyle: 'medium', timeStyle: 'long', hourCycle: 'h23' } as const;
  return new Date(timestamp).toLocaleString('en', style);
}

const STANDINGS: Partial<Record<WaitKind, string>> = {
  pause: 'paused',
  signal: 'waits for a signal',
  callback: 'waits for a callback',
  outage: 'waits for a tool',
  time: 'asleep',
};

/** A run's status in a few words. If it waits, they say for what. */
export function standingOf(run: Pick<Run, 'status' | 'waiting_for'> & Partial<Pick<Run, 'waits'>>): string {
  const { status, waiting_for, waits = [] } = run;
  const needs = waiting_for.filter((reason) => reason === 'approval' || reason === 'budget');
  const kinds = new Set<WaitKind>([...waiting_for, ...waits.map(({ kind }) => kind)]);
  const others = [...kinds].map((kind) =>
    kind === 'time' && status === 'queued' ? 'scheduled' : STANDINGS[kind],
  );
  return [needs.length > 0 && `needs ${needs.join(' and ')}`, ...others].filter(Boolean).join(', ') || status;
}

/** When the first of a run's waits that has a deadline is over at the latest. */
export function nextDeadlineOf({ waits }: Pick<Run, 'waits'>): string | undefined {
  return waits.flatMap(({ until }) => until ?? []).sort()[0];
}

/** A sentence that says what is waited for, and until when. It names the waiting run if that is not `runId`. */
export function describeWait({ run_id, kind, until, detail }: RunWait, runId = run_id): string {
  const who = run_id === runId ? 'Waiting' : `Its sub-agent ${run_id} is waiting`;
  const what = `${who} for ${oneLine(detail ?? kind, 300)}`;
  if (until === null) return `${what}.`;
  return `${what}, until ${localTime(until)}${kind === 'time' ? '' : ' at the latest'} (${relativeTime(until)}).`;
}

/** What becomes of a call that gets each verdict. */
export const VERDICT_WORDS: Record<VerdictKind, string> = {
  allow: 'allowed',
  ask: 'asked about',
  deny: 'denied',
};

export function headlineOf({ kind, tool, calls }: Approval): string {
  if (kind === 'question') return 'The agent has a question';
  if (kind === 'unknown_outcome') return `Did ${tool} take effect?`;
  return calls ? `Allow ${count(calls.length, 'call')}?` : `Allow ${tool}?`;
}

const DECIDED: Record<string, string> = {
  approve: 'Approved',
  deny: 'Denied',
  answer: 'Answered',
  done: 'Marked as done',
  retry: 'Sent again',
  abandon: 'Given up',
};

const WAYS: Record<Exclude<DecisionSource, 'late_result'>, string> = {
  api: 'in the console or over the API',
  slack: 'in Slack',
  link: 'from a link',
  signal: 'by a Temporal signal',
};

/** How an approval ended, or nothing while it is open. It names the key, since an `actor` is only a claim. */
export function outcomeOf({ status, decision, edited_arguments, key, via }: Approval): string | null {
  if (status === 'pending') return null;
  if (status === 'expired') return 'It expired with no decision.';
  if (status === 'cancelled') return 'Its run no longer needs a decision.';
  if (via === 'late_result') return 'The call’s own result arrived, so it needs no decision.';
  const words = [
    DECIDED[decision ?? ''],
    edited_arguments && 'as edited',
    key && `by ${key}`,
    via && WAYS[via],
  ];
  return `${words.filter(Boolean).join(' ')}.`;
}

/** The same for a key's holder, with the actor and the reason or answer. Only a way other than the API is named. */
export function fullOutcomeOf(approval: Approval): string | null {
  const { status, stored_decision, via, key, actor, answer, reason } = approval;
  if (status === 'pending' && stored_decision)
    return `${DECIDED[stored_decision]}. The decision is stored, and waits for a worker.`;
  const outcome = outcomeOf({ ...approval, via: via === 'api' ? null : via });
  if (!outcome || status !== 'decided' || via === 'late_result') return outcome;
  const words = answer ?? reason;
  const claim = actor && actor !== key ? `, as ${actor}` : '';
  return visible(`${outcome.slice(0, -1)}${claim}${words ? `: ${words}` : '.'}`);
}

/** The shown values come first, since they say whom the call is for. */
export function gistOfApproval({ shown, calls, arguments: args }: Approval, maxChars: number): string {
  if (calls) return oneLine(calls.map(({ tool }) => tool).join(', '), maxChars);
  const bound = Object.entries(shown ?? {}).map(([name, value]) => `${name}: ${asText(value)}`);
  return oneLine([...bound, gistOf(args, maxChars)].filter(Boolean).join(', '), maxChars);
}

/** Characters that hide or reorder text are spelt out, so that an approver reads what would run. */
export function visible(text: string): string {
  return text.replace(
    /(?![\n\t])\p{Cc}|[\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}]/gu,
    (char) => (char === '\r' ? '\\r' : `\\u{${char.codePointAt(0)?.toString(16)}}`),
  );
}

/** A model with no price must not read as free. */
export function costOf({
  cost_usd,
  unpriced,
  estimated,
}: Partial<Run['usage']> & { cost_usd: number }): string {
  if (!unpriced) return `${estimated ? 'at most ' : ''}${usd(cost_usd)}`;
  return cost_usd > 0 ? `${usd(cost_usd)} + unpriced` : 'unpriced';
}

export function spendOf({ usage, budget }: Run): string {
  const cap = budget.max_usd === null ? '' : ` of ${usdLimit(budget.max_usd)}`;
  return `${costOf(usage)}${cap}`;
}
