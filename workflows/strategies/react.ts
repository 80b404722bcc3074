import type { Outcome } from '../../src/domain/control.js';
import type { Run } from '../run.js';

/** The model calls tools, turn after turn, until it answers. */
export async function react(run: Run): Promise<Outcome> {
  for (;;) {
    const reply = await run.askModel();
    if (reply.kind === 'stopped') return reply.outcome;
    if (reply.kind === 'answer') return { status: 'completed', step: reply.step };
    if (reply.kind === 'parked') await run.park(reply);
    if (reply.kind === 'calls') await run.callTools(reply);
    await run.checkpoint();
  }
}
