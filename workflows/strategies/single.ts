import type { Outcome } from '../../src/domain/control.js';
import type { Run } from '../run.js';

const NO_ANSWER = {
  code: 'no_answer',
  message: 'The model called a tool, and the strategy "single" offers none.',
};

/** One answer, with no tools. */
export async function single(run: Run): Promise<Outcome> {
  for (;;) {
    const reply = await run.askModel();
    if (reply.kind === 'stopped') return reply.outcome;
    if (reply.kind === 'answer') return { status: 'completed', step: reply.step };
    if (reply.kind === 'calls') return { status: 'failed', error: NO_ANSWER };
    if (reply.kind === 'parked') await run.park(reply);
    await run.checkpoint();
  }
}
