import { count, describeWait, elapsed, standingOf, spendOf } from '../../sdk/client/format.js';
import { type Approval, type Perdure, type Run, hasEnded } from '../../sdk/client/index.js';
import { type Following, follow, printOutput } from '../terminal/follow.js';
import { Input, isInteractive } from '../terminal/input.js';
import { cancellingOnInterrupt } from '../terminal/interrupt.js';
import { note, print, printJson } from '../terminal/output.js';
import { waitsToShow } from '../terminal/waits.js';
import type { Connection } from '../connect.js';
import { noteNoService } from './bulk.js';
import { EXIT } from '../options.js';

export interface AttendOptions {
  json?: boolean;
  quiet?: boolean;
  wait?: boolean;
  detach?: boolean;
}

export const EXIT_CODES = `
Exit codes: 0 completed, 1 failed, 2 the command could not be carried out,
  3 the run waits, 4 cancelled, 5 a conflict kept changes from being applied.`;

/** Follows a run and asks about its approvals, then reports on it and sets the exit code. */
export async function attend(
  { client, isEmbedded }: Connection,
  started: Run,
  options: AttendOptions & Pick<Following, 'after'> & { isOurs?: boolean },
  afterwards?: (run: Run, input: Input | undefined) => Promise<number | void>,
): Promise<void> {
  if (options.detach) return options.json ? printJson(started) : print(started.id);
  const input = isInteractive() ? new Input() : undefined;
  try {
    const following = () => follow(client, started.id, { ...options, input });
    const followed = await (options.isOurs
      ? cancellingOnInterrupt(() => client.cancel(started.id), following)
      : following());
    const { run } = followed;
    if (options.json) printJson(run);
    else printOutput(followed);
    if (!options.quiet || run.status !== 'completed') await reportOn(client, run, options);
    if (isEmbedded && waitsToShow(run).length > 0) noteNoService();
    const code = await afterwards?.(run, input);
    process.exitCode = code || exitCodeOf(run);
  } finally {
    input?.close();
  }
}

function exitCodeOf({ status }: Run): number {
  if (status === 'completed') return EXIT.ok;
  return status === 'failed' || status === 'cancelled' ? EXIT[status] : EXIT.waiting;
}

const HOW_TO_DECIDE: Record<Approval['kind'], (id: string) => string> = {
  tool_call: (id) => `To decide: perdure approve ${id}, or perdure deny ${id}`,
  question: (id) => `To answer: perdure approve ${id} --answer TEXT`,
  unknown_outcome: (id) => `To say what became of the call: perdure approve ${id} --help`,
};

/** One line about a run. `who` names its agent and model, where the reader does not know them. */
export function summaryOf(run: Run, who?: string): string {
  const facts = [
    run.id,
    run.rehearsal && 'rehearsal',
    standingOf(run),
    who,
    count(run.usage.turns, 'turn'),
    spendOf(run),
    elapsed(run),
  ];
  return facts.filter(Boolean).join(' · ');
}

/** With `quiet`, nothing has yet said what the run waits for. */
export async function reportOn(client: Perdure, run: Run, { quiet }: AttendOptions = {}): Promise<void> {
  if (run.error) note(`${run.error.code}: ${run.error.message}`, 'red');
  note(summaryOf(run), 'dim');
  if (run.status === 'failed') note(`To go on from where it failed: perdure replay ${run.id}`, 'dim');
  if (hasEnded(run)) return;
  for (const id of run.pending_approvals) note(HOW_TO_DECIDE[(await client.approval(id)).kind](id));
  if (run.budget_shortfall) note(`To raise its limits: perdure budget ${run.id} --help`);
  if (quiet) for (const wait of waitsToShow(run)) note(describeWait(wait, run.id), 'yellow');
  if (run.waiting_for.includes('signal')) note('To send it: perdure signal --help');
  if (run.waiting_for.includes('pause')) note('To lift the pause: perdure resume');
  if (waitsToShow(run).length > 0) note(`To follow it: perdure show ${run.id} --follow`);
}
