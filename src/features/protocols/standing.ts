// Where a run stands, for protocols that have no words of their own for approvals, budgets and waits.
import type { Approval } from '../../domain/approval.js';
import { isDirected } from '../../domain/definition.js';
import type { Emitted } from '../../domain/event.js';
import { type Run, hasEnded } from '../../domain/run.js';
import { cutMiddle } from '../../domain/text.js';
import type { RunWait, WaitKind } from '../../domain/wait.js';
import {
  definitionOf,
  findApproval,
  findRun,
  followEvents,
  getRun,
  hasRole,
  viewApproval,
} from '../../kernel/index.js';
import type { Exchange } from './exchange.js';

const MAX_ARGUMENT_CHARS = 500;
/** These ask nothing of the client, but may last for days. */
const LONG_WAITS: WaitKind[] = ['time', 'signal', 'callback', 'pause', 'outage'];

export interface Standing {
  run: Run;
  /** The unanswered approvals. Only a key that may read approvals gets their arguments. */
  approvals: (Pick<Approval, 'id' | 'kind' | 'tool'> & Partial<Pick<Approval, 'arguments' | 'detail'>>)[];
  /** Nothing but a person, or a quota's next period, will move it on. */
  isBlocked: boolean;
  longWaits: RunWait[];
}

export async function standingOf({ store, caller }: Exchange, runId: string): Promise<Standing> {
  const run = await getRun(store, caller.tenant, runId);
  const rows = await Promise.all(
    run.pending_approvals.map((id) => findApproval(store.db, caller.tenant, id)),
  );
  // An approval with a stored decision stays pending only until a worker applies it.
  const approvals = rows
    .filter(({ status, decision }) => status === 'pending' && decision === null)
    .map(viewApproval)
    .map(({ id, kind, tool, arguments: args, detail }) => ({
      id,
      kind,
      tool,
      ...(hasRole(caller, 'read') && { arguments: args, detail }),
    }));
  const isBlocked = approvals.length > 0 || run.waiting_for.includes('budget');
  return { run, approvals, isBlocked, longWaits: run.waits.filter(({ kind }) => LONG_WAITS.includes(kind)) };
}

export type Happening = Emitted & { id: number };

/** Yields all of the run's events in batches, each with a status that is at least as recent. */
export async function* watchRun(
  exchange: Exchange,
  runId: string,
  signal = exchange.signal,
): AsyncGenerator<{ events: Happening[]; standing: Standing }> {
  const run = await findRun(exchange.store.db, exchange.caller.tenant, runId);
  let standing: Standing | undefined;
  for await (const batch of followEvents(exchange.store, run, 0, signal)) {
    if (!standing || batch.some(({ type }) => !type.endsWith('.delta')))
      standing = await standingOf(exchange, runId);
    yield { events: batch as unknown as Happening[], standing };
  }
}

interface Patience {
  /** How long to hold on while the run is blocked. Default: not at all. */
  blockedMs?: number;
  /** Whether a sleep, a signal, a callback and a pause count as blocking it too. */
  countsWaits?: boolean;
  totalMs?: number;
  onEvents?: (events: Happening[]) => Promise<void>;
}

/** Returns when the run has ended, when a time limit passes, or when the request is over. */
export async function awaitRun(
  exchange: Exchange,
  runId: string,
  { blockedMs = 0, countsWaits = false, totalMs, onEvents }: Patience = {},
): Promise<Standing> {
  const timeUp = new AbortController();
  const after = (ms: number) => setTimeout(() => timeUp.abort(), ms);
  const total = totalMs === undefined ? undefined : after(totalMs);
  let blocked: NodeJS.Timeout | undefined;
  try {
    const signal = AbortSignal.any([exchange.signal, timeUp.signal]);
    for await (const { events, standing } of watchRun(exchange, runId, signal)) {
      await onEvents?.(events);
      const isBlocked =
        standing.isBlocked || (countsWaits && standing.longWaits.some(({ kind }) => kind !== 'outage'));
      if (hasEnded(standing.run) || (isBlocked && blockedMs === 0)) return standing;
      if (isBlocked) {
        blocked ??= after(blockedMs);
      } else {
        clearTimeout(blocked);
        blocked = undefined;
      }
    }
    return await standingOf(exchange, runId);
  } finally {
    [total, blocked].forEach(clearTimeout);
  }
}

/** One line for each thing that the run waits for. */
export function describeWaits({ run, approvals, longWaits }: Standing): string[] {
  const lines = approvals.map(({ id, kind, tool, arguments: args }) => {
    const shown = kind === 'question' ? args?.question : args;
    const json = shown === undefined ? '' : cutMiddle(JSON.stringify(shown), MAX_ARGUMENT_CHARS);
    const what = json && ` ${json.replaceAll('\n', ' ')}`;
    const wait = {
      tool_call: `Waiting for approval to call ${tool}${what}`,
      question: `Waiting for an answer to a question${what}`,
      unknown_outcome: `Waiting to be told whether this call took effect: ${tool}${what}`,
    }[kind];
    return `${wait}. A person decides at POST /v1/approvals/${id}.`;
  });
  lines.push(...new Set(longWaits.map(describeWait)));
  if (!run.waiting_for.includes('budget')) return lines;
  const cause = run.budget_shortfall ? ` ${run.budget_shortfall.limit}: ${run.budget_shortfall.message}` : '';
  lines.push(`Waiting for budget.${cause} The run's limits are raised at POST /v1/runs/${run.id}/budget.`);
  return lines;
}

export function describeWait({ kind, detail, until }: Pick<RunWait, 'kind' | 'detail' | 'until'>): string {
  const end = until === null ? '' : `, until ${until}${kind === 'time' ? '' : ' at the latest'}`;
  return `Waiting for ${detail ?? kind}${end}.`;
}

/** The error of a run that has failed or been cancelled. */
export function failureOf({ error }: Run): { code: string; message: string } {
  return error ?? { code: 'run_cancelled', message: 'The run was cancelled.' };
}

/** The text of the reply that the run's model is writing, or last wrote. */
export class Draft {
  text = '';
  #step: number | undefined;

  /** With `hasSchema`, the output is a value, and the text that it is parsed from may yet be repaired. */
  private constructor(
    readonly hasSchema: boolean,
    readonly isProse: boolean,
  ) {}

  static async of({ store, caller }: Exchange, runId: string): Promise<Draft> {
    const definition = await definitionOf(store.db, await findRun(store.db, caller.tenant, runId));
    const hasSchema = definition.output_schema !== undefined;
    return new Draft(hasSchema, !hasSchema && !isDirected(definition));
  }

  take(event: Happening): void {
    if (!this.isProse) return;
    // Summaries and the risk judge are model calls too, and no part of the answer.
    if (event.type === 'model.started' && event.data.purpose === 'turn') {
      this.#step = event.data.step;
      this.text = '';
    }
    if (event.type === 'model.delta' && event.data.step === this.#step) this.text += event.data.text;
  }

  textOf(output: unknown): string {
    return typeof output === 'string' && !this.hasSchema ? output : JSON.stringify(output);
  }
}
