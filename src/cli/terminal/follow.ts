import { asText, duration, gistOf, oneLine } from '../../client/format.js';
import {
  type Page,
  type Perdure,
  PerdureError,
  type Run,
  type RunEvent,
  type Step,
} from '../../client/index.js';
import { askApproval, showApproval } from './approvals.js';
import type { Input } from './input.js';
import { endLine, note, printExact, stream } from './output.js';

export interface Following {
  /** Who is asked for approvals and money. Without it, following ends when the run waits for either. */
  input?: Input;
  /** Keeps following a run that waits, for someone else to see to it. */
  waits?: boolean;
  isQuiet?: boolean;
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
  { input, waits, isQuiet, after }: Following,
): Promise<Followed> {
  const narrator = new Narrator(client, runId);
  const onRetry = (_error: unknown, failures: number) =>
    failures === 3 && note('The service cannot be reached. Still trying…', 'yellow');
  for await (const event of client.events(runId, { onRetry, after })) {
    if (!isQuiet) await narrator.tell(event);
    if (event.type === 'approval.requested') {
      const approval = await client.approval(event.data.id);
      if (approval.status !== 'pending') continue;
      if (!input && !isQuiet) showApproval(approval);
      if (!((input && (await askApproval(client, input, approval))) || waits)) break;
    }
    if (event.type === 'budget.exhausted') {
      const run = await client.run(runId);
      if (run.budget_shortfall && !((input && (await askForMore(client, input, run))) || waits)) break;
    }
  }
  endLine();
  return { run: await client.run(runId), said: narrator.said };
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

class Narrator {
  said = '';
  readonly #streamed = new Set<number>();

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
      note(`→ ${data.tool} ${await this.#gistOf(data.step)}`.trimEnd(), 'cyan');
    } else if (type === 'tool.delta') {
      this.#streamed.add(data.step);
      stream(data.text, 'dim');
    } else if (type === 'tool.completed') {
      const preview = this.#streamed.delete(data.step) ? '' : oneLine(data.preview, 100);
      if (data.status !== 'completed') note(`✗ ${data.tool} ${data.status} ${preview}`.trimEnd(), 'red');
      else if (preview) note(`  ${preview}`, 'dim');
    } else if (type === 'model.failed' && data.retry_in_ms !== null) {
      note(`${oneLine(data.error.message, 200)} Trying again in ${duration(data.retry_in_ms)}.`, 'yellow');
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

  async #gistOf(step: number): Promise<string> {
    const query = { cursor: step - 1, limit: 1 };
    const page = await this.client
      .request<Page<Step>>('GET', `/v1/runs/${this.runId}/steps`, { query })
      .catch(() => undefined);
    return page?.data[0]?.kind === 'tool' ? gistOf(page.data[0].arguments) : '';
  }
}
