import { expect, test } from '@jest/globals';
import { type FaultKind, makePlan, withRehearsals } from '../chaos/plan.js';
import { LIMIT_MS, lacks, programs } from '../chaos/short-seeds.js';
import { runTrial } from '../chaos/trial.js';
import { useCleanup } from '../support/hooks.js';
import { describeUnless } from '../support/needs.js';

const FAULTS: FaultKind[] = ['model_cut', 'restart_database'];

const defer = useCleanup();

describeUnless(lacks, 'two APIs and two workers', () => {
  test(
    'keep rehearsals to themselves and backtests to their caps through a short seed of faults',
    async () => {
      const real = makePlan(
        { seed: 1, runs: 4, faults: FAULTS.length },
        { faults: FAULTS, shapes: ['calls', 'sub_agents', 'script', 'refunds'] },
      );
      const plan = withRehearsals(real, ['unchanged', 'tight']);
      const { violations, struck, ledger } = await runTrial(defer, plan, { programs });
      expect(violations).toEqual([]);
      expect(struck.sort()).toEqual([...FAULTS].sort());
      expect(ledger.orders.some(({ rehearsal }) => rehearsal?.of?.startsWith('doubted'))).toBe(true);
      expect(ledger.backtests.find(({ isUnchanged }) => isUnchanged)?.end?.costUsd).toBe(0);
      expect(ledger.backtests.find(({ isTight }) => isTight)?.end?.summary.not_run).toBeGreaterThan(0);
    },
    LIMIT_MS,
  );
});
