// Builds with one safeguard taken out, to show that the checker notices. The product has no switch for this.
import { cpSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { type Defer, scratchDir } from '../support/scratch.js';
import type { Violation } from './books.js';
import type { BacktestKind, FaultKind, Shape } from './plan.js';

export interface Mutant {
  /** The promise that must be reported as broken. */
  breaks: Violation['promise'];
  /** The kinds of fault that its trial is dealt. */
  faults: FaultKind[];
  /** The kinds of work, if not all the long ones. Such a trial has fewer runs. */
  shapes?: Shape[];
  /** With this, its trial has rehearsals, and a backtest of each of these kinds. */
  backtests?: BacktestKind[];
  patches: [file: string, from: string, to: string][];
}

export const MUTANTS = {
  // An attempt takes no notice of what earlier ones recorded.
  journal: {
    breaks: 2,
    faults: ['kill_worker_paying'],
    patches: [
      ['kernel/model/claim.js', 'if (earlier && isFinished(earlier))', 'if (false)'],
      ['kernel/calls/claim.js', ' || row.ended_at !== null', ''],
      ['kernel/calls/claim.js', 'if (mayHaveActed && !mayResend)', 'if (false)'],
    ],
  },
  // Any attempt at a running step may commit, and not only the newest.
  fence: {
    breaks: 1,
    faults: ['freeze_worker_until_overtaken'],
    // With one fault only, since a freeze of the other worker would excuse the second call.
    shapes: ['calls'],
    patches: [['kernel/journal/steps.js', 'row.epoch === claim.epoch && ', '']],
  },
  // A call is checked against what is spent and charged when it ends, with nothing set aside meanwhile.
  reservation: {
    breaks: 3,
    faults: ['model_cut'],
    patches: [['kernel/money/ledger.js', '...wholeOf(reservation),', '...NO_CHARGE,']],
  },
  // A call is sent with the model's arguments, whatever the approver made of them.
  gate: {
    breaks: 4,
    faults: ['duplicate_decision'],
    patches: [['kernel/calls/claim.js', 'approval ? approvedArguments(approval, row.step, own) : ', '']],
  },
  // A replay starts with the files that its original ended with.
  snapshot: {
    breaks: 5,
    faults: ['model_500'],
    patches: [
      [
        'kernel/replay/replay.js',
        'pack(await workspaceAt(db, run, await lastStepOf(db, run.id)))',
        'original.workspace',
      ],
    ],
  },
  // What a user's external tool throws is taken for a clean failure.
  thrown_error: {
    breaks: 2,
    faults: ['payment_throws'],
    shapes: ['repaid'],
    patches: [['features/apps/tools.js', "if (effect === 'read')", 'if (true)']],
  },
  // So is a redirect in answer to a payment.
  redirect: {
    breaks: 2,
    faults: ['payment_303'],
    shapes: ['calls'],
    patches: [['features/tools/http-tool.js', "effect === 'read' || asksForResend(status)", 'true']],
  },
  // A replay does not look at what its original has done.
  repeats: {
    breaks: 2,
    faults: ['model_500'],
    shapes: ['repaid'],
    patches: [['kernel/policy/repeats.js', "root.run.effects === 'repeat' ||", 'true ||']],
  },
  // Any key may raise the cap that an agent states.
  ceiling: {
    breaks: 3,
    faults: ['model_500'],
    shapes: ['tight_budget'],
    patches: [['kernel/money/ceiling.js', 'if (errors.length > 0)', 'if (false)']],
  },
  // An approval shows the model's arguments, and the tool gets them with its defaults.
  defaults: {
    breaks: 4,
    faults: ['model_500'],
    shapes: ['repaid'],
    patches: [
      ['kernel/tools/arguments.js', 'shown = parsed.value', 'shown = given'],
      ['domain/tool-schema.js', 'isSameJson(viewOf(parsed.value), judged)', 'true'],
    ],
  },
  // A signal's token is not checked.
  signal_token: {
    breaks: 4,
    faults: ['forged_signal'],
    shapes: ['repaid'],
    patches: [['kernel/approvals/signal-tokens.js', 'timingSafeEqual(given, wanted)', 'true']],
  },
  // A run keeps a tool that the config has taken away.
  withdrawal: {
    breaks: 4,
    faults: ['withdraw_tool'],
    shapes: ['errand'],
    patches: [['kernel/policy/authority.js', 'isWithdrawn: true', 'isWithdrawn: false']],
  },
  // Any address may be fetched unasked.
  known_urls: {
    breaks: 4,
    faults: ['model_500'],
    shapes: ['attachment'],
    patches: [['features/web/known-urls.js', 'if (standsIn(text, url))', 'if (true)']],
  },
  // A blob is not checked when it is read.
  blob_check: {
    breaks: 5,
    faults: ['damage_blob'],
    shapes: ['attachment'],
    patches: [['platform/store/blobs.js', 'if (hashOf(bytes) !== hash)', 'if (false)']],
  },
  // A run whose workflow is lost gets no other.
  restart: {
    breaks: 'finish',
    faults: ['lose_temporal'],
    shapes: ['calls'],
    patches: [['app/temporal/lost-workflows.js', 'await root.tellWorkflow(', 'void (']],
  },
  // A tool's call takes no notice of a pause.
  pause: {
    breaks: 'pause',
    faults: ['pause_tool'],
    shapes: ['calls'],
    patches: [['kernel/calls/claim.js', 'await waitForPause(change, call.tool)', 'undefined']],
  },
  // Nor does a model's.
  model_pause: {
    breaks: 'pause',
    faults: ['pause_run'],
    shapes: ['sub_agents'],
    patches: [['kernel/lifecycle/admission.js', 'await waitForPause(change)', 'undefined']],
  },
  // A call is held against an allowance by itself, whatever has been used.
  allowance: {
    breaks: 3,
    faults: ['refund_rush'],
    shapes: ['refunds'],
    patches: [['kernel/money/allowances.js', 'amount.plus(usedOf(accounts[each]))', 'amount']],
  },
  // Runs draw on an allowance with no lock between them.
  allowance_lock: {
    breaks: 3,
    faults: ['refund_rush'],
    shapes: ['refunds'],
    patches: [
      ['kernel/money/allowances.js', 'change.lockName(`allowances ${holdersOf(change)[0]}`)', 'undefined'],
    ],
  },
  // A signal is stored, and wakes nobody.
  wake_up: {
    breaks: 'finish',
    faults: ['model_500'],
    shapes: ['waits'],
    patches: [['features/signals/signals.js', 'await wakeTopic(tx, topic)', '0']],
  },
  // The claim takes a rehearsal's `idempotent` or `external` call for a harmless one.
  rehearsal: {
    breaks: 6,
    faults: ['model_500'],
    shapes: ['calls'],
    backtests: ['instructions'],
    patches: [
      [
        'kernel/calls/rehearse.js',
        'const standIn = await standInFor(',
        'const standIn = isOutside(effect) ? undefined : await standInFor(',
      ],
    ],
  },
  // A backtest's calls are counted against its cap, and never refused for it.
  shared_cap: {
    breaks: 3,
    faults: ['model_500'],
    shapes: ['calls'],
    backtests: ['tight'],
    patches: [['kernel/money/purse.js', 'const room = max_nanos - spent_nanos;', 'const room = Infinity;']],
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
  // The usual command is a bundle, which the patches do not reach.
  return join(dir, 'dist/src/cli/unbundled.js');
}
