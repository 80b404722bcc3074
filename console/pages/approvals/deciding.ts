import type { Approval, Decision } from '../../../src/sdk/client/index.js';
import { useAction } from '../../data/queries.js';

export interface Deciding {
  send: (decision: Decision) => void;
  isPending: boolean;
  error: Error | null;
  /** Forgets the error. */
  reset: () => void;
}

/** An approval is open, then has a stored decision, and then is closed. It never goes back. */
export function stageOf({ status, stored_decision }: Approval): 0 | 1 | 2 {
  return status !== 'pending' ? 2 : stored_decision ? 1 : 0;
}

export const isOpen = (approval: Approval) => stageOf(approval) === 0;

/** Sends decisions on one approval. Also returns that as it now stands: as it was given, or as the reply has it. */
export function useDeciding(
  given: Approval,
  onDecided: () => void,
  onFailed?: (error: Error) => void,
): [Approval, Deciding] {
  const { data, mutate, isPending, error, reset } = useAction(
    (client, decision: Decision) => client.decide(given.id, decision),
    onDecided,
    onFailed,
  );
  const send = (decision: Decision) => void (isPending || mutate(decision));
  return [data && stageOf(data) > stageOf(given) ? data : given, { send, isPending, error, reset }];
}
