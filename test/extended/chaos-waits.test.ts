import { expect, test } from '@jest/globals';
import { type FaultKind, makePlan } from '../chaos/plan.js';
import { LIMIT_MS, lacks, programs } from '../chaos/short-seeds.js';
import { runTrial } from '../chaos/trial.js';
import { useCleanup } from '../support/hooks.js';
import { describeUnless } from '../support/needs.js';

const FAULTS: FaultKind[] = [
  'long_outage',
  'refund_rush',
  'tool_unreachable',
  'pause_tenant',
  'pause_tool',
  'kill_worker',
];

const defer = useCleanup();

describeUnless(lacks, 'two APIs and two workers', () => {
  test(
    'keep to waits, pauses and allowances through a short seed of faults',
    async () => {
      // This seed has a late start, replays from a wait and a sleep, and cancels of a script and of sub-agents that wait.
      const plan = makePlan(
        { seed: 76, runs: 12, faults: FAULTS.length },
        { faults: FAULTS, shapes: ['waits', 'waiting_agents', 'waiting_script'] },
      );
      const { violations, struck, ledger } = await runTrial(defer, plan, { programs });
      expect(violations).toEqual([]);
      expect(struck.sort()).toEqual([...FAULTS].sort());
      expect(ledger.pauses).toHaveLength(2);
      expect(ledger.signals).not.toEqual([]);
      expect(ledger.callbacks).not.toEqual([]);
    },
    LIMIT_MS,
  );
});
