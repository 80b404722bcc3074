// What each caller is shown. A key sees everything. A token sees only the fields and the events that are named here,
// so whatever is added elsewhere stays hidden from browsers until it is listed.
import type { Approval } from '../../domain/approval.js';
import type { RunError } from '../../domain/control.js';
import type { RunEvent, TypedEvent } from '../../domain/event.js';
import type { Run, RunInput } from '../../domain/run.js';
import type { Step } from '../../domain/step.js';
import type { Thread, ThreadMessage } from '../../domain/thread.js';
import type { TokenTerms } from '../../domain/token.js';
import type { FileChange, FileInfo } from '../../domain/workspace.js';
import type { Store } from '../../platform/store/store.js';
import type { Db, RunRow } from '../../platform/store/tables.js';
import type { Caller } from '../tenants/caller.js';
import { hasTokenEnded } from '../tenants/tokens.js';
import { followEvents } from './events.js';

type Placed = Pick<Run, 'parent_run_id'>;

function pick<T extends object, Key extends keyof T>(from: T, ...keys: Key[]): Pick<T, Key> {
  return Object.fromEntries(keys.map((key) => [key, from[key]])) as Pick<T, Key>;
}

/** What a sub-agent writes is the result of the call that started it. */
function seesWorkOf(token: TokenTerms, run: Placed): boolean {
  return run.parent_run_id === null || token.show_tools;
}

/** A message may quote the provider, a tool or the config. */
export function showError({ token }: Caller, error: RunError): RunError {
  return token ? { code: error.code, message: 'The run failed.' } : error;
}

export function showRun(caller: Caller, run: Run): object {
  const { token } = caller;
  if (!token) return run;
  return {
    ...pick(run, 'id', 'agent', 'subject', 'thread_id', 'status', 'waiting_for', 'pending_approvals'),
    ...pick(run, 'parent_run_id', 'root_run_id', 'replay_of', 'replayed_by', 'last_event_id'),
    ...pick(run, 'created_at', 'started_at', 'ended_at'),
    waits: run.waits.map((wait) => pick(wait, 'run_id', 'step', 'kind', 'until')),
    error: run.error && showError(caller, run.error),
    // A sub-agent's task may be a strategy's instructions.
    ...(run.parent_run_id === null && { task: run.task }),
    ...(seesWorkOf(token, run) && {
      output: run.output,
      artifacts: run.artifacts.map((file) => showFile(caller, file)),
    }),
  };
}

export function showStep({ token }: Caller, run: Placed, step: Step): object {
  if (!token) return step;
  const common = pick(step, 'step', 'kind', 'status', 'started_at', 'ended_at');
  if (step.kind === 'model') {
    // Summaries and the judge's ratings repeat what tools were given and returned.
    const isShown = step.purpose === 'turn' && seesWorkOf(token, run);
    return { ...common, purpose: step.purpose, ...(isShown && { text: step.text }) };
  }
  return {
    ...common,
    ...pick(step, 'name', 'child_run_id', 'caller_step'),
    ...(token.show_tools && pick(step, 'result', 'result_cut')),
    // A strategy's own calls hold its prompts, and perhaps the context.
    ...(token.show_tools && step.key === null && pick(step, 'arguments')),
  };
}

/** `why` tells of rules and allowances, and `shown` and `preview` may hold the context, so a token gets none of them. */
export function showApproval({ token }: Caller, approval: Approval): object {
  if (!token) return approval;
  return {
    ...pick(approval, 'id', 'run_id', 'step', 'kind', 'status', 'tool', 'decision'),
    ...pick(approval, 'agent', 'task', 'may_decide', 'created_at', 'expires_at', 'decided_at'),
    calls:
      approval.calls?.map((call) => ({
        ...pick(call, 'step', 'tool'),
        ...(token.show_tools && pick(call, 'arguments', 'diff')),
      })) ?? null,
    ...(approval.kind === 'question' && { arguments: pick(approval.arguments, 'question') }),
    ...(token.show_tools && pick(approval, 'arguments', 'edited_arguments', 'diff', 'answer', 'said')),
  };
}

export function showThread({ token }: Caller, thread: Thread): object {
  return token ? pick(thread, 'id', 'latest_run_id', 'queued_run_ids', 'created_at') : thread;
}

export function showThreadMessage({ token }: Caller, message: ThreadMessage): object {
  return token ? pick(message, 'role', 'run_id', 'text') : message;
}

export function showInput({ token }: Caller, input: RunInput): object {
  return token ? pick(input, 'text') : input;
}

export function showFile({ token }: Caller, file: FileInfo): object {
  return token ? pick(file, 'path', 'type', 'size', 'sha256') : file;
}

export function showFileChange(caller: Caller, change: FileChange): object {
  if (!caller.token) return change;
  const [before, after] = [change.before, change.after].map((file) => file && showFile(caller, file));
  return { ...pick(change, 'path', 'change', 'patch', 'left_out'), before, after };
}

/** The events keep their ids, so a token finds gaps between them. */
export async function showEvents(db: Db, caller: Caller, run: RunRow, all: RunEvent[]): Promise<RunEvent[]> {
  const { token } = caller;
  if (!token) return all;
  const events = all as unknown as TypedEvent[];
  const turns = seesWorkOf(token, run) ? await turnsAmong(db, run, events) : new Set<number>();

  function dataOf({ type, data }: TypedEvent, terms: TokenTerms): object | false {
    switch (type) {
      case 'run.started':
        return pick(data, 'agent', 'replay_of');
      case 'run.waiting':
        return pick(data, 'waiting_for');
      case 'run.resumed':
      case 'run.cancelled':
      case 'message.received':
        return {};
      case 'run.completed':
        return seesWorkOf(terms, run) ? pick(data, 'output') : {};
      case 'run.failed':
        return { error: showError(caller, data.error) };
      case 'model.started':
        return turns.has(data.step) && pick(data, 'step', 'attempt', 'purpose');
      case 'model.delta':
        return turns.has(data.step) && pick(data, 'step', 'text');
      case 'model.completed':
        return turns.has(data.step) && pick(data, 'step', 'stop', 'calls');
      case 'tool.started':
        return pick(data, 'step', 'attempt', 'tool');
      case 'tool.delta':
        return terms.show_tools && pick(data, 'step', 'text');
      case 'tool.waiting':
        return pick(data, 'step', 'tool', 'kind', 'until');
      case 'tool.completed':
        return { ...pick(data, 'step', 'tool', 'status'), ...(terms.show_tools && pick(data, 'preview')) };
      case 'agent.started':
        return pick(data, 'step', 'run_id', 'agent');
      case 'approval.requested':
      case 'approval.decided':
      case 'approval.expired':
      case 'approval.cancelled':
        return showApproval(caller, data);
      default:
        return false;
    }
  }
  return events.flatMap((event) => {
    const data = dataOf(event, token);
    return data ? [{ ...pick(event, 'id', 'type', 'at'), data: { ...data } }] : [];
  });
}

/** The model steps of these events that are the agent's own turns. A page may begin after its step's first event. */
async function turnsAmong(db: Db, run: RunRow, events: TypedEvent[]): Promise<Set<number>> {
  const steps = events.flatMap(({ type, data }) =>
    type === 'model.started' || type === 'model.delta' || type === 'model.completed' ? [data.step] : [],
  );
  if (steps.length === 0) return new Set();
  const turns = await db
    .selectFrom('steps')
    .select('step')
    .where('run_id', '=', run.id)
    .where('step', 'in', [...new Set(steps)])
    .where('purpose', '=', 'turn')
    .execute();
  return new Set(turns.map(({ step }) => step));
}

/** Follows the events that the caller is shown. It stops early if the caller's token ends. */
export async function* followShownEvents(
  store: Store,
  caller: Caller,
  run: RunRow,
  { afterId, signal }: { afterId: number; signal: AbortSignal },
): AsyncGenerator<RunEvent[]> {
  for await (const events of followEvents(store, run, afterId, signal)) {
    if (await hasTokenEnded(store.db, caller)) return;
    yield await showEvents(store.db, caller, run, events);
  }
}
