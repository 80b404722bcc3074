import { setTimeout as sleep } from 'node:timers/promises';
import { parseJson } from '../../domain/json.js';
import { asText, duration, gistOf, oneLine, visible } from '../../sdk/client/format.js';
import {
  type Approval,
  type Decision,
  type Page,
  type Perdure,
  PerdureError,
  type Run,
  type RunEvent,
  type Step,
} from '../../sdk/client/index.js';
import { showApproval } from './approval.js';
import type { Input } from './input.js';
import { endLine, note, printExact, stream } from './output.js';
import { checkChangesIn } from './plan.js';
import { describeVerdict } from './verdicts.js';
import { WaitTeller, isHeldForLong } from './waits.js';

const POLL_MS = 1000;
/** Some waits have no event on the run that is followed, such as a sub-agent's for a tool that is down. */
const SILENCE_MS = 10_000;
const SIGNS_OF_A_WAIT: RunEvent['type'][] = ['run.waiting', 'tool.waiting', 'tool.retrying'];

export interface Following {
  /** Where to ask for approvals and budget. Without it, following ends when the run waits for either. */
  input?: Input;
  /** Keeps following a run that waits, until someone else unblocks it. */
  wait?: boolean;
  /** Keeps following through a long sleep, a wait for a signal and a pause, as `wait` also does. */
  staysThroughHolds?: boolean;
  quiet?: boolean;
  /** The id of the last event that is not to be shown. */
  after?: number;
}

export interface Followed {
  run: Run;
  /** What the model said last, as it was streamed. */
  said: string;
}

/** Shows a run as it goes, until it ends or needs something that nobody here can give. */
export async function follow(
  client: Perdure,
  runId: string,
  { input, wait, staysThroughHolds = wait, quiet, after }: Following,
): Promise<Followed> {
  const narrator = new Narrator(client, runId);
  const onRetry = (_error: unknown, failures: number) =>
    failures === 3 && note('The service cannot be reached. Still trying…', 'yellow');
  const teller = new WaitTeller();
  let seen = after ?? 0;
  for await (const event of withSilences((signal) => client.events(runId, { onRetry, after, signal }))) {
    seen = event?.id ?? seen;
    if (event && !quiet) await narrator.tell(event);
    if (!event || SIGNS_OF_A_WAIT.includes(event.type)) {
      const run = await client.run(runId).catch(() => undefined);
      // Events that are yet to be shown come first. One of them may be an approval to ask for.
      if (!run || run.last_event_id > seen) continue;
      if (!quiet) teller.tell(run);
      if (!staysThroughHolds && isHeldForLong(run)) break;
    } else if (event.type === 'approval.requested') {
      const approval = await client.approval(event.data.id);
      if (approval.status !== 'pending') continue;
      if (!input && !quiet) showApproval(approval);
      if (!((input && (await askApproval(client, input, approval))) || wait)) break;
    } else if (event.type === 'budget.exhausted') {
      const run = await client.run(runId);
      if (run.budget_shortfall && !((input && (await askForMore(client, input, run))) || wait)) break;
    }
  }
  endLine();
  return { run: await client.run(runId), said: narrator.said };
}

/** Each event, and nothing in place of one whenever they stop coming: soon after the last, and then now and again. */
async function* withSilences(
  open: (signal: AbortSignal) => AsyncGenerator<RunEvent>,
): AsyncGenerator<RunEvent | undefined> {
  const leaving = new AbortController();
  const events = open(leaving.signal);
  let timer: NodeJS.Timeout | undefined;
  try {
    for (let next = events.next(), quietMs = POLL_MS; ;) {
      const silence = new Promise<undefined>(
        (resolve) => (timer = setTimeout(() => resolve(undefined), quietMs)),
      );
      const heard = await Promise.race([next, silence]);
      clearTimeout(timer);
      if (heard?.done) return;
      yield heard?.value;
      if (heard) next = events.next();
      quietMs = heard ? POLL_MS : SILENCE_MS;
    }
  } finally {
    clearTimeout(timer);
    leaving.abort();
  }
}

/** The answer is not printed again where it has just been streamed. */
export function printOutput({ run, said }: Followed): void {
  const isOnScreen =
    process.stdout.isTTY && process.stderr.isTTY && said.trim() === asText(run.output).trim();
  if (run.status === 'completed' && !isOnScreen) printExact(asText(run.output));
}

async function askForMore(
  client: Perdure,
  input: Input,
  { id, budget_shortfall: shortfall }: Run,
): Promise<boolean> {
  const limit = shortfall?.limit ?? '';
  // A tenant's quota frees itself with time.
  if (!limit.startsWith('max_')) return true;
  for (;;) {
    const answer = (await input.ask(`New ${limit}, or nothing to leave the run paused: `))
      ?.trim()
      .replace(/^\$/, '');
    if (!answer) return false;
    try {
      await client.setBudget(id, { [limit]: Number.isFinite(Number(answer)) ? Number(answer) : answer });
      return true;
    } catch (error) {
      if (!(error instanceof PerdureError)) throw error;
      note(error.message, 'red');
      if (error.status !== 422) return error.code === 'run_ended';
    }
  }
}

/** The first step that has this number or a higher one. */
export async function fetchStep(client: Perdure, runId: string, step: number): Promise<Step | undefined> {
  const query = { cursor: step - 1, limit: 1 };
  return (await client.request<Page<Step>>('GET', `/v1/runs/${encodeURIComponent(runId)}/steps`, { query }))
    .data[0];
}

class Narrator {
  said = '';
  readonly #streamed = new Set<number>();
  readonly #checkChanges = new Set<string>();

  constructor(
    private readonly client: Perdure,
    private readonly runId: string,
  ) {}

  async tell({ type, data }: RunEvent): Promise<void> {
    if (type === 'model.started') {
      if (data.attempt > 1 && this.said) note('(That reply was cut off. The model starts it again.)', 'dim');
      endLine();
      this.said = '';
    } else if (type === 'model.delta') {
      this.said += data.text;
      stream(data.text);
    } else if (type === 'tool.started') {
      note(`→ ${await this.#describeCall(data.step, data.tool)}`.trimEnd(), 'cyan');
    } else if (type === 'tool.delta') {
      this.#streamed.add(data.step);
      stream(data.text, 'dim');
    } else if (type === 'tool.completed') {
      const preview = this.#streamed.delete(data.step) ? '' : oneLine(data.preview, 100);
      if (data.status === 'held') note(await this.#describeHeld(data), 'yellow');
      else if (data.status !== 'completed') note(`✗ ${data.tool} ${data.status} ${preview}`.trimEnd(), 'red');
      else if (preview) note(`  ${preview}`, 'dim');
    } else if (type === 'model.failed' && data.retry_in_ms !== null) {
      note(`${oneLine(data.error.message, 200)} Trying again in ${duration(data.retry_in_ms)}.`, 'yellow');
    } else if (type === 'plan.updated') {
      for (const text of checkChangesIn(data.plan)) this.#tellCheckChange(text);
    } else if (type === 'warning' && data.code === 'check_changed') {
      this.#tellCheckChange(data.message);
    } else if (type === 'warning' || type === 'budget.exhausted') {
      note(data.message, 'yellow');
    } else if (type === 'tool.retrying') {
      note(`${data.tool} is tried again: ${oneLine(data.detail, 200)}`, 'yellow');
    } else if (type === 'agent.started') {
      note(`  ${data.agent} works on it as ${data.run_id}`, 'dim');
    } else if (type === 'context.compacted') {
      note('(Earlier turns were summarised, to fit the context window.)', 'dim');
    }
  }

  /** Each later plan holds the change again, and so does a warning at the run's end. */
  #tellCheckChange(text: string): void {
    if (!this.#checkChanges.has(text)) note(visible(text), 'yellow');
    this.#checkChanges.add(text);
  }

  async #describeCall(step: number, tool: string): Promise<string> {
    const call = await this.#callAt(step);
    return call?.title ? oneLine(call.title, 100) : `${tool} ${gistOf(call?.arguments ?? null)}`;
  }

  async #describeHeld({ step, tool }: { step: number; tool: string }): Promise<string> {
    const call = await this.#callAt(step);
    const held = `◇ held: ${tool} ${gistOf(call?.arguments ?? null)}`.trimEnd();
    return call?.verdict ? `${held}\n  ${describeVerdict(call.verdict, call.verdict_reason)}` : held;
  }

  async #callAt(step: number) {
    const found = await fetchStep(this.client, this.runId, step).catch(() => undefined);
    return found?.kind === 'tool' ? found : undefined;
  }
}

/** Asks until it is decided, here or elsewhere. Returns false if input ends first. */
export async function askApproval(client: Perdure, input: Input, approval: Approval): Promise<boolean> {
  const closed = new AbortController();
  const { signal } = closed;
  void watch(client, approval.id, closed);
  try {
    showApproval(approval);
    for (;;) {
      try {
        const decision = await askDecision((prompt, draft) => input.ask(prompt, { draft, signal }), approval);
        if (signal.aborted) note('That has been settled elsewhere.', 'dim');
        if (signal.aborted || !decision) return signal.aborted;
        await client.decide(approval.id, decision);
        return true;
      } catch (error) {
        if (!(error instanceof SyntaxError || error instanceof PerdureError)) throw error;
        note(error.message, 'red');
        if (error instanceof PerdureError && error.status !== 422) return error.code === 'approval_closed';
      }
    }
  } finally {
    closed.abort();
  }
}

async function watch(client: Perdure, id: string, closed: AbortController): Promise<void> {
  while (!closed.signal.aborted) {
    await sleep(POLL_MS, undefined, { ref: false });
    const now = closed.signal.aborted ? undefined : await client.approval(id).catch(() => undefined);
    if (now && now.status !== 'pending') closed.abort();
  }
}

type Ask = (prompt: string, draft?: string) => Promise<string | undefined>;

async function askDecision(
  ask: Ask,
  { kind, calls, already_made, arguments: args }: Approval,
): Promise<Decision | undefined> {
  if (kind === 'question') {
    const answer = await ask('Answer: ');
    return answer === undefined ? undefined : { decision: 'answer', answer };
  }
  const choices =
    kind === 'unknown_outcome'
      ? '[d]one: it took effect, [r]etry: send it again, [a]bandon'
      : `${already_made ? '[d]one: use its result, [y]es: make it again' : '[y]es'}, [n]o, ${calls ? '' : '[e]dit, '}[a]lways in this run`;
  for (;;) {
    const choice = (await ask(`${choices}: `))?.trim().toLowerCase();
    if (choice === undefined) return undefined;
    const chose = (word: string) => choice === word || choice === word.charAt(0);
    if (kind === 'unknown_outcome') {
      const decision = (['done', 'retry', 'abandon'] as const).find(chose);
      if (decision) return { decision };
    } else if (already_made && chose('done')) {
      return { decision: 'done' };
    } else if (chose('yes') || chose('always')) {
      return { decision: 'approve', for_rest_of_run: chose('always') };
    } else if (chose('no')) {
      return { decision: 'deny', reason: (await ask('Why? The model reads this: '))?.trim() || undefined };
    } else if (chose('edit') && !calls) {
      const edited = await ask('Arguments: ', JSON.stringify(args));
      return edited === undefined
        ? undefined
        : { decision: 'approve', arguments: parseJson(edited) as typeof args };
    }
  }
}
