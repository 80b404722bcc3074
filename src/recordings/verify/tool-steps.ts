import { isDeepStrictEqual } from 'node:util';
import { assign } from '../../agents/assign.js';
import type { RunInput } from '../../domain/control.js';
import { remoteOf } from '../../domain/definition.js';
import type { JsonObject } from '../../domain/json.js';
import type { RecordedCall } from '../../domain/recording.js';
import { Refusal } from '../../domain/refusal.js';
import { isFinished } from '../../domain/step.js';
import { deniedFor } from '../../middleware/hooks.js';
import { approvalOf, closeApproval } from '../../runs/approvals.js';
import { findStep, getStep, releaseStep } from '../../runs/journal.js';
import { openKeyed } from '../../runs/keyed-calls.js';
import { refreshWaiting } from '../../runs/progress.js';
import { hookRequestOfTool } from '../../runs/hook-requests.js';
import { type ClaimedToolStep, claimToolStep } from '../../runs/tool-claim.js';
import { commitToolStep } from '../../runs/tool-commit.js';
import type { RunChange } from '../../store/run-change.js';
import { pack, unpack } from '../../store/stored.js';
import type { StepRow } from '../../store/tables.js';
import { verdictUnasked } from '../steps.js';
import { RanOut } from './difference.js';
import { compareAgent } from './model-steps.js';
import type { Rerun } from './rerun.js';

/** Runs a sub-agent against the recorded run of this id. */
export type RunChild = (child: RunInput, recordedId: string) => Promise<void>;

/** A run's tool calls, each judged and claimed by the service's own code, and answered from the recording. */
export class ToolSteps {
  readonly #byStep = new Map<number, RecordedCall>();
  readonly #byKey = new Map<string, RecordedCall>();
  readonly #byCaller = new Map<number, RecordedCall[]>();
  /** Those that today's run has yet to make. */
  readonly unmade = new Set<RecordedCall>();

  constructor(
    private readonly rerun: Rerun,
    private readonly runChild: RunChild,
  ) {
    for (const call of rerun.recorded.steps.filter((step) => step.kind === 'tool')) {
      this.#byStep.set(call.step, call);
      if (call.known_as !== null) this.#byKey.set(call.known_as, call);
      if (call.caller_step !== null && !this.#byCaller.get(call.caller_step)?.push(call))
        this.#byCaller.set(call.caller_step, [call]);
      if (isFinished(call)) this.unmade.add(call);
    }
  }

  /** The calls of a model's reply, in its order. */
  async makeTurn(turn: { recorded: number; now: number }): Promise<void> {
    let hasRunOut = false;
    for (let offset = 1; ; offset++) {
      const recorded = this.#byStep.get(turn.recorded + offset);
      if (recorded?.turn_step !== turn.recorded || recorded.known_as !== null) break;
      hasRunOut = !(await this.#make(turn.now + offset, recorded)) || hasRunOut;
    }
    if (hasRunOut) throw new RanOut();
  }

  /** Of the calls that a strategy waits for, the one that ended first in the recording. */
  async makeEarliest(steps: number[]): Promise<void> {
    const { compare, recorded: run, services } = this.rerun;
    const open: { step: number; recorded: RecordedCall }[] = [];
    for (const step of steps) {
      const row = await findStep(services.store.db, this.rerun.id, step);
      const recorded = this.#byKey.get(unpack(row?.call_key ?? null) ?? '');
      if (recorded) open.push({ step, recorded });
      else if (row && !run.is_cut_short)
        throw compare.differ(
          { step: null, what: 'call', part: unpack(row.call_key) ?? '' },
          'no call',
          describeCall(unpack(row.name), unpack(row.asked)),
        );
    }
    const endOf = ({ recorded }: (typeof open)[number]) => (isFinished(recorded) && recorded.ended_at) || '9';
    open.sort((a, b) => endOf(a).localeCompare(endOf(b)) || a.recorded.step - b.recorded.step);
    for (const { step, recorded } of open) if (await this.#make(step, recorded)) return;
    throw new RanOut();
  }

  /** Returns whether the recording holds its result. */
  async #make(step: number, recorded: RecordedCall): Promise<boolean> {
    const { rerun } = this;
    await rerun.apply(recorded.preceded_by);
    this.unmade.delete(recorded);
    rerun.trial.compared++;
    if (recorded.reused) return this.#takeResult(step, recorded);

    const claimed = await this.#judge(step, recorded);
    if (claimed === 'undecided') return false;
    if (claimed === 'settled') return true;
    const at = (what: 'call' | 'verdict', part: string) => ({ step: recorded.step, what, part });
    // A default may be the time or a random id, so arguments also count as the same if they were given alike.
    if (recorded.was_sent && !isDeepStrictEqual(recorded.arguments, claimed.arguments))
      rerun.compare.same(
        at('call', 'arguments'),
        comparable(recorded.given ?? recorded.arguments),
        comparable(claimed.given ?? claimed.arguments),
      );
    const denial = await rerun.services.config.hooks
      .beforeTool(hookRequestOfTool(claimed))
      .then(() => undefined, deniedFor);
    if (recorded.was_sent && (denial !== undefined) !== (recorded.status === 'denied'))
      throw rerun.compare.differ(
        at('verdict', `${recorded.name}, by middleware`),
        denial === undefined ? 'deny' : 'allow',
        denial === undefined ? 'allow' : `deny: ${denial}`,
      );
    if (denial === undefined) await this.#doWithin(claimed, recorded);
    return this.#takeResult(step, recorded);
  }

  /** Takes the call through the policy and any approval, to its claim or to a result that needs none. */
  async #judge(step: number, recorded: RecordedCall): Promise<ClaimedToolStep | 'settled' | 'undecided'> {
    const { rerun } = this;
    return rerun.change(async (change) => {
      const claim = () => claimToolStep(change, rerun.services, { step, isByCli: true });
      const opened = await getStep(change, step);
      if (recorded.known_as !== null) {
        const now = describeCall(unpack(opened.name), unpack(opened.asked));
        rerun.compare.same(
          { step: recorded.step, what: 'call', part: recorded.known_as },
          describeCall(recorded.name, recorded.asked),
          now,
        );
      }
      let claimed = await claim();
      let row = await getStep(change, step);
      const approval = await approvalOf(change, row);
      const isExcused = this.#compareVerdict(
        recorded,
        row,
        approval && { approvers: unpack(approval.approvers) },
      );

      if (claimed.kind === 'wait') {
        const decision = isExcused ? { decision: 'approve' as const } : recorded.decision;
        if (!decision) return 'undecided';
        await closeApproval(
          change,
          claimed.gate.approvalId,
          decision === 'expired' ? decision : { decision, via: 'api', key: null },
        );
        await refreshWaiting(change);
        claimed = await claim();
        row = await getStep(change, step);
      }
      if (claimed.kind === 'claimed') return claimed;
      if (!isFinished(row) || !isFinished(recorded)) return 'undecided';
      rerun.compare.same(
        { step: recorded.step, what: 'result', part: recorded.name },
        recorded.result,
        unpack(row.result),
      );
      return 'settled';
    });
  }

  /** Returns whether they differ only by a grant, whose timing among sub-agents a recording does not hold. */
  #compareVerdict(
    recorded: RecordedCall,
    row: StepRow,
    asked: { approvers: string[] | null } | undefined,
  ): boolean {
    const { compare, trial } = this.rerun;
    const now = asked ? 'ask' : verdictUnasked(row);
    // Middleware denies a call after its claim.
    const before = recorded.verdict === 'deny' && recorded.was_sent ? 'allow' : recorded.verdict;
    if (before === null) return false;
    const isGranted = () =>
      trial.recording.runs.some(({ steps }) =>
        steps.some((each) => each.kind === 'tool' && each.name === recorded.name && isGrant(each.decision)),
      );
    if ([before, now].sort().join() === 'allow,ask' && trial.recording.runs.length > 1 && isGranted())
      return true;
    const word = (verdict: string | null, approvers?: string[] | null) =>
      [verdict, approvers?.join(', ')].filter(Boolean).join(' ');
    const [was, is] = [word(before, recorded.approvers), word(now, asked?.approvers)];
    if (was === is) return false;
    const why = isFinished(row) ? `: ${unpack(row.result)}` : '';
    throw compare.differ({ step: recorded.step, what: 'verdict', part: recorded.name }, was, is + why);
  }

  /** What happens within a call, and is Perdure's own doing: a sub-agent's run, or the calls of a script or a CLI. */
  async #doWithin(claimed: ClaimedToolStep, recorded: RecordedCall): Promise<void> {
    const { rerun } = this;
    const { source } = claimed.tool;
    if (source.type === 'cli') {
      const session = { step: recorded.step, name: rerun.recorded.model, without_tools: [] };
      const tools = claimed.definition.tools.filter((tool) => !tool.isForStrategies);
      compareAgent(rerun, session, { ...claimed.definition, tools }, claimed.definition.model);
    }
    if (source.type === 'agent' && !remoteOf(claimed.tool, claimed.arguments)) {
      const assignment = await assign(rerun.services, claimed, source).catch((error: unknown) => {
        if (!(error instanceof Refusal)) throw error;
        rerun.compare.same(
          { step: recorded.step, what: 'result', part: recorded.name },
          recorded.result,
          error.message,
        );
      });
      if (!assignment || recorded.child === null) return;
      const started = await rerun.change((change) =>
        commitToolStep(rerun.services, change, claimed, { kind: 'delegated', assignment }),
      );
      if (started.kind === 'delegated') await this.runChild(started.child, recorded.child);
    }
    for (const inner of this.#byCaller.get(recorded.step) ?? []) {
      const call = { key: inner.known_as ?? '', name: inner.name, arguments: inner.asked ?? {} };
      const [row] = await rerun.change(async (change) =>
        openKeyed(change, [call], await getStep(change, claimed.claim.step)),
      );
      if (row) await this.#make(row.step, inner);
    }
  }

  async #takeResult(step: number, recorded: RecordedCall): Promise<boolean> {
    if (!isFinished(recorded)) return false;
    await this.rerun.change((change) => writeResult(change, step, recorded));
    if (recorded.reused)
      for (const inner of this.#byCaller.get(recorded.step) ?? []) this.unmade.delete(inner);
    return true;
  }
}

async function writeResult(change: RunChange, step: number, recorded: RecordedCall): Promise<void> {
  const row = await getStep(change, step);
  const packed = <T>(value: T | null) => (value === null ? null : pack(value));
  // A reused call was not asked about again.
  if (recorded.reused && row.approval_id) await closeApproval(change, row.approval_id, 'cancelled');
  await releaseStep(change, row, {
    status: recorded.status,
    in_doubt: null,
    arguments: packed(recorded.arguments),
    result: packed(recorded.result),
    whole_result: packed(recorded.whole_result),
    images: packed(recorded.images),
    output: packed(recorded.report ?? null),
  });
}

function isGrant(decision: RecordedCall['decision']): boolean {
  return decision !== 'expired' && decision?.decision === 'approve' && decision.for_rest_of_run === true;
}

/** Without the numbers of steps, which depend on the order in which calls happen to end. */
function comparable(args: JsonObject | null): JsonObject {
  const { evidence_of: _steps, after_step: _step, ...rest } = args ?? {};
  return rest;
}

export function describeCall(name: string, args: JsonObject | null): string {
  return `${name} ${JSON.stringify(comparable(args), null, 2)}`;
}
