// Builds with one safeguard taken out, to show that the checker notices. The product has no switch for this.
import { cpSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { type Defer, scratchDir } from '../support/scratch.js';
import type { Violation } from './checker.js';
import type { FaultKind } from './plan.js';

interface Mutant {
  /** The promise that must be reported as broken. */
  breaks: Violation['promise'];
  /** The kinds of fault that its trial is dealt. */
  faults: FaultKind[];
  patches: [file: string, from: string, to: string][];
}

export const MUTANTS = {
  // An attempt takes no notice of what earlier ones recorded.
  journal: {
    breaks: 2,
    faults: ['kill_worker_paying'],
    patches: [
      ['runs/model-claim.js', 'if (earlier && isFinished(earlier))', 'if (false)'],
      ['runs/tool-claim.js', ' || row.ended_at !== null', ''],
      ['runs/tool-claim.js', 'if (mayHaveActed && !mayResend)', 'if (false)'],
    ],
  },
  // Any attempt at a running step may commit, and not only the newest.
  fence: {
    breaks: 1,
    faults: ['freeze_worker_until_overtaken'],
    patches: [['runs/journal.js', 'row.epoch === claim.epoch && ', '']],
  },
  // A call is checked against what is spent and charged when it ends, with nothing set aside meanwhile.
  reservation: {
    breaks: 3,
    faults: ['model_cut'],
    patches: [['runs/ledger.js', '...wholeOf(allowance),', '...NO_CHARGE,']],
  },
  // A call is sent with the model's arguments, whatever the approver made of them.
  gate: {
    breaks: 4,
    faults: ['duplicate_decision'],
    patches: [['runs/tool-claim.js', 'approval ? approvedArguments(approval, step) : ', '']],
  },
  // A replay starts with the files that its original ended with.
  snapshot: {
    breaks: 5,
    faults: ['model_500'],
    patches: [
      [
        'runs/replay-copy.js',
        'pack(await workspaceAt(db, run, await lastStepOf(db, run.id)))',
        'original.workspace',
      ],
    ],
  },
} satisfies Record<string, Mutant>;

export type MutantName = keyof typeof MUTANTS;

export function patch(code: string, [file, from, to]: Mutant['patches'][number]): string {
  const parts = code.split(from);
  if (parts.length !== 2)
    throw new Error(
      `A mutant no longer applies: "${from}" is in dist/src/${file} ${parts.length - 1} times, not once.`,
    );
  return parts.join(to);
}

/** Patches a copy of the build, and returns its command. */
export function buildMutant(defer: Defer, name: MutantName): string {
  const dir = scratchDir(defer);
  for (const copied of ['dist', 'package.json', 'skills', 'docs'])
    cpSync(copied, join(dir, copied), { recursive: true });
  symlinkSync(resolve('node_modules'), join(dir, 'node_modules'));
  for (const each of MUTANTS[name].patches) {
    const path = join(dir, 'dist/src', each[0]);
    writeFileSync(path, patch(readFileSync(path, 'utf8'), each));
  }
  return join(dir, 'dist/src/cli/main.js');
}
