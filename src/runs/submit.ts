import type { Submission } from '../domain/run.js';
import { createRun, findEarlierRun, idempotencyOf } from './create.js';
import { addMessage } from './messages.js';
import type { Caller, Services } from './services.js';

/** Returns the run's id once the run is stored, whether or not Temporal can be reached. */
export function submitRun(
  { store, config }: Services,
  { tenant }: Caller,
  submission: Submission,
  idempotencyKey?: string,
): Promise<string> {
  const { agent, input, context = {}, metadata = {}, ...overrides } = submission;
  const idempotency = idempotencyOf(idempotencyKey, submission);
  return store.transact(async (tx) => {
    const earlier = await findEarlierRun(tx, tenant, idempotency);
    if (earlier) return earlier;
    const change = await createRun(tx, config, { tenant, agent, overrides, context, metadata, idempotency });
    await addMessage(change, 'input', input);
    await change.tellWorkflow({ kind: 'start', step: 1 });
    return change.run.id;
  });
}
