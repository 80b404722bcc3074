import type { RehearsalTerms } from '../../domain/rehearsal.js';
import { type Db, type RunRow, unpack } from '../../platform/store/tables.js';
import type { Config } from '../config/config.js';

type Rehearsing = Pick<RunRow, 'rehearsal'>;

/** Returns nothing for a real run. */
export function termsOf({ rehearsal }: Rehearsing): RehearsalTerms | undefined {
  return unpack(rehearsal) ?? undefined;
}

/** The time as the run knows it. For a backtest's rehearsal, that is when its original ran. */
export function clockOf(run: Rehearsing, now: number): number {
  return now + (termsOf(run)?.clockShiftMs ?? 0);
}

/** The config that the run goes by, which a candidate may amend. */
export async function configFor(db: Db, run: Rehearsing, deployed: Config): Promise<Config> {
  const candidate = termsOf(run)?.candidate;
  return candidate === undefined ? deployed : deployed.withStoredCandidate(db, candidate);
}

/** The run and the step that a step's `counterpart` names. */
export function placeOf(counterpart: string): { run_id: string; step: number } {
  const [run_id = '', step] = counterpart.split('-');
  return { run_id, step: Number(step) };
}
