import { describeWait } from '../../sdk/client/format.js';
import type { Run, RunWait } from '../../sdk/client/index.js';
import { note } from './output.js';

/** A command sits through a sleep that ends within this time. */
const SHORT_SLEEP_MS = 10 * 60_000;

/** Approvals and a lack of money are shown in full elsewhere. */
export function waitsToShow({ waits }: Run): RunWait[] {
  return waits.filter(({ kind }) => kind !== 'approval' && kind !== 'budget');
}

/** Whether the run may stand still for long, for something that no prompt here can give. */
export function isHeldForLong(run: Run): boolean {
  return run.waits.some(
    ({ kind, until }) =>
      kind === 'signal' ||
      kind === 'pause' ||
      (kind === 'time' && Date.parse(until ?? '') > Date.now() + SHORT_SLEEP_MS),
  );
}

/** Says what a run waits for, once for each wait. */
export class WaitTeller {
  #told = new Set<string>();

  tell(run: Run): void {
    const waits = new Map(waitsToShow(run).map((wait) => [JSON.stringify(wait), wait]));
    for (const [key, wait] of waits) if (!this.#told.has(key)) note(describeWait(wait, run.id), 'yellow');
    this.#told = new Set(waits.keys());
  }
}
