import { expect, test } from '@jest/globals';
import { type FaultKind, LONG_SHAPES, makePlan } from '../chaos/plan.js';
import { LIMIT_MS, lacks, programs } from '../chaos/short-seeds.js';
import { runTrial } from '../chaos/trial.js';
import { useCleanup } from '../support/hooks.js';
import { describeUnless } from '../support/needs.js';

/** Only one of these has to wait out a heartbeat timeout. */
const QUICK_FAULTS: FaultKind[] = [
  'kill_worker_paying',
  'restart_database',
  'model_cut',
  'duplicate_decision',
];

const defer = useCleanup();

describeUnless(lacks, 'two APIs and two workers', () => {
  test(
    'keep the promises through a short seed of faults',
    async () => {
      const plan = makePlan(
        { seed: 28, runs: 6, faults: QUICK_FAULTS.length },
        { faults: QUICK_FAULTS, shapes: LONG_SHAPES },
      );
      const { violations, struck, ledger } = await runTrial(defer, plan, { programs });
      expect(violations).toEqual([]);
      expect(struck.sort()).toEqual([...QUICK_FAULTS].sort());
      expect(ledger.orders.filter(({ replay }) => !replay)).toHaveLength(6);
      expect(ledger.orders.some(({ replay }) => replay)).toBe(true);
    },
    LIMIT_MS,
  );
});
