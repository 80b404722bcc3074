import { expect, test } from '@jest/globals';
import { type FaultKind, LONG_SHAPES, makePlan } from '../chaos/plan.js';
import { runTrial } from '../chaos/trial.js';
import { useCleanup } from '../support/hooks.js';
import { describeUnless } from '../support/needs.js';

const { PERDURE_TEST_PG_BIN: postgresBin = '', PERDURE_TEST_WEED: weed = '' } = process.env;
const lacks = [
  !postgresBin && 'set PERDURE_TEST_PG_BIN to the folder of PostgreSQL’s `initdb` and `postgres`',
  !weed && 'set PERDURE_TEST_WEED to SeaweedFS’s `weed` program',
  process.env.PERDURE_TEST_NO_SANDBOX,
].filter(Boolean);

/** Only one of these has to wait out a heartbeat timeout. */
const QUICK_FAULTS: FaultKind[] = [
  'kill_worker_paying',
  'restart_database',
  'model_cut',
  'duplicate_decision',
];
/** It only ends a hang: a busy machine makes the trial slower, and must not fail it. */
const LIMIT_MS = 600_000;

const defer = useCleanup();

describeUnless(lacks.join('; '), 'two APIs and two workers', () => {
  test(
    'keep the five promises through a short seed of faults',
    async () => {
      const plan = makePlan(
        { seed: 28, runs: 6, faults: QUICK_FAULTS.length },
        { faults: QUICK_FAULTS, shapes: LONG_SHAPES },
      );
      const { violations, struck, ledger } = await runTrial(defer, plan, { programs: { postgresBin, weed } });
      expect(violations).toEqual([]);
      expect(struck.sort()).toEqual([...QUICK_FAULTS].sort());
      expect(ledger.orders.filter(({ replay }) => !replay)).toHaveLength(6);
      expect(ledger.orders.some(({ replay }) => replay)).toBe(true);
    },
    LIMIT_MS,
  );
});
