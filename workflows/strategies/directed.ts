import type { Outcome } from '../../src/domain/control.js';
import type { Run } from '../run.js';

/** A program says which calls to make, and is asked again each time that one ends. */
export async function directed(run: Run): Promise<Outcome> {
  for (;;) {
    const next = await run.askProgram();
    if (next.kind === 'parked') await run.park(next);
    else if (next.kind === 'calls') await run.callToolsUntilOneEnds(next.calls);
    else return next.kind === 'stopped' ? next.outcome : { status: 'completed', step: next.step };
    await run.checkpoint();
  }
}
