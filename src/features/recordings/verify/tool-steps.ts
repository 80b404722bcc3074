import { isDeepStrictEqual } from 'node:util';
import type { RunInput } from '../../../domain/control.js';
import type { JsonObject } from '../../../domain/json.js';
import type { RecordedCall } from '../../../domain/recording.js';
import { Refusal } from '../../../domain/refusal.js';
import { isFinished } from '../../../domain/step.js';
import {
  type ClaimedToolStep,
  approvalOf,
  asIfUsedUp,
  closeApproval,
  definitionOf,
  deniedFor,
  dropGrant,
  findStep,
  getStep,
  hookRequestOfTool,
  openKeyed,
  refreshWaiting,
  releaseStep,
  writeStep,
} from '../../../kernel/index.js';
import type { RunChange } from '../../../platform/store/store.js';
import { type ApprovalRow, type StepRow, pack, unpack } from '../../../platform/store/tables.js';
import { remoteOf } from '../../sub-agents/tools.js';
import { verdictUnasked } from '../export.js';
import { type Place, RecordingEnded, type Rerun } from './rerun.js';
import { compareAgent, compareProgram, inRecordedWords, isByOwnProgram, statedArguments } from './wording.js';

/** Runs a sub-agent against the recorded run of this id. */
export type RunChild = (child: RunInput, recordedId: string) => Promise<void>;

const placeOf = ({ step, name }: RecordedCall, what: Place['what'], part = name): Place => ({
  step,
  what,
  part,
});

/** A run's tool calls, each judged and claimed by the service's own code, and answered from the recording. */
export class RecordedToolSteps {
  readonly #byStep = new Map<number, RecordedCall>();
  readonly #byKey = new Map<string, RecordedCall>();
  readonly #byCaller = new Map<number, RecordedCall[]>();
  /** The recorded calls that today's run has yet to make. */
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

  /** Makes the calls of a model's reply, in order. */
  async makeTurn(turn: { recorded: number; now: number }): Promise<void> {
    let hasEnded = false;
    for (let offset = 1; ; offset++) {
      const recorded = this.#byStep.get(turn.recorded + offset);
      if (recorded?.turn_step !== turn.recorded || recorded.known_as !== null) break;
      hasEnded = !(await this.#make(turn.now + offset, recorded)) || hasEnded;
    }
    if (hasEnded) throw new RecordingEnded();
  }

  /** Makes one of the calls that a strategy waits for: the one that ended first in the recording. */
  async makeEarliest(steps: number[]): Promise<void> {
    const { compare, recorded: run, stage } = this.rerun;
    const open: { step: number; recorded: RecordedCall }[] = [];
    for (const step of steps) {
      const row = await findStep(stage.store.db, this.rerun.id, step);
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
    throw new RecordingEnded();
  }

  /** Returns whether the recording holds its result. */
  async #make(step: number, recorded: RecordedCall): Promise<boolean> {
    const { rerun } = this;
    await rerun.apply(recorded.preceded_by);
    // A grant is the whole tree's, so the call that it no longer covered is the only sign of when it ended.
    if (recorded.verdict === 'ask' && rerun.trial.recording.runs[0].withdrawn?.includes(recorded.name))
      await rerun.change((change) => Promise.resolve(dropGrant(change, recorded.name)));
    this.unmade.delete(recorded);
    rerun.trial.compared++;
    if (recorded.reused) return this.#takeResult(step, recorded);

    const claimed = await this.#judge(step, recorded);
    if (claimed === 'undecided') return false;
    if (claimed === 'settled') return true;
    // A default may be the time or a random id, so arguments also count as the same if they were given alike.
    const isAlike =
      isByOwnProgram(claimed.definition, recorded) ||
      isDeepStrictEqual(recorded.arguments, claimed.arguments);
    if (recorded.was_sent && !isAlike)
      rerun.compare.same(
        placeOf(recorded, 'call', 'arguments'),
        comparable(recorded.given ?? recorded.arguments),
        comparable(claimed.given ?? claimed.arguments),
      );
    const denial = await rerun.stage.live.current.hooks
      .beforeTool(hookRequestOfTool(claimed))
      .then(() => undefined, deniedFor);
    if (recorded.was_sent && (denial !== undefined) !== (recorded.status === 'denied'))
      throw rerun.compare.differ(
        placeOf(recorded, 'verdict', `${recorded.name}, by middleware`),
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
      // Other runs draw on a day's or a month's allowance too, so one that was full is taken to be full again.
      const claim = () =>
        asIfUsedUp(change, recorded.over_allowances ?? [], () =>
          rerun.stage.toolSteps.claim(change, { step, isByCaller: true }),
        );
      if (recorded.known_as !== null) await this.#compareAsked(change, step, recorded);
      let claimed = await claim();
      let row = await getStep(change, step);
      const approval = await approvalOf(change, row);
      if (approval && (await this.#wasFoundFaulty(change, recorded))) {
        await closeApproval(change, approval.id, 'cancelled');
        await refreshWaiting(change);
        await writeResult(change, step, recorded);
        return 'settled';
      }
      const isExcused = this.#compareVerdict(recorded, row, approval);

      if (claimed.kind === 'wait') {
        const decision = isExcused ? { decision: 'approve' as const } : recorded.decision;
        if (!decision) return 'undecided';
        const closing = decision === 'expired' ? decision : { decision, via: 'api' as const, key: null };
        await closeApproval(change, claimed.gate.approvalId, closing);
        await refreshWaiting(change);
        claimed = await claim();
        row = await getStep(change, step);
      }
      if (claimed.kind === 'claimed') return claimed;
      if (!isFinished(row) || !isFinished(recorded)) return 'undecided';
      // Such a result is Perdure's own words around the recorded call and decision, so only its status counts.
      if (row.status !== recorded.status)
        throw rerun.compare.differ(
          placeOf(recorded, 'result'),
          `${recorded.status}: ${recorded.result}`,
          `${row.status}: ${unpack(row.result)}`,
        );
      if (recorded.result !== null) await writeStep(change, { step }, { result: pack(recorded.result) });
      return 'settled';
    });
  }

  /** Nobody was asked about such a call, as a look at the files showed that it could not succeed. A recording has no files. */
  async #wasFoundFaulty(change: RunChange, recorded: RecordedCall): Promise<boolean> {
    if (recorded.verdict !== 'invalid' || recorded.arguments === null) return false;
    const tool = (await definitionOf(change.db, change.run)).tools.find(({ name }) => name === recorded.name);
    const { tools } = this.rerun.stage.live.current;
    return Boolean(tool && (tool.always_asks ?? tools.sourceOf(tool).previewerOf?.(tool)?.usesFiles));
  }

  /** Compares a call that a script or a strategy has made. */
  async #compareAsked(change: RunChange, step: number, recorded: RecordedCall): Promise<void> {
    const { rerun } = this;
    const row = await getStep(change, step);
    const asked = unpack(row.asked);
    const definition = await definitionOf(change.db, change.run);
    const isOwn = isByOwnProgram(definition, recorded);
    if (isOwn) compareProgram(rerun, recorded.step, definition);
    const describe = (name: string, args: JsonObject | null) =>
      describeCall(name, isOwn ? statedArguments(args, asked, definition) : args);
    rerun.compare.same(
      placeOf(recorded, 'call', recorded.known_as ?? ''),
      describe(recorded.name, recorded.asked),
      describe(unpack(row.name), asked),
    );
  }

  /** Returns whether they differ only by a grant, whose timing among sub-agents a recording does not hold. */
  #compareVerdict(recorded: RecordedCall, row: StepRow, asked: ApprovalRow | undefined): boolean {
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
    const was = word(before, recorded.approvers);
    const is = word(now, unpack(asked?.approvers ?? null));
    if (was === is) return false;
    const why = isFinished(row) ? `: ${unpack(row.result)}` : '';
    throw compare.differ(placeOf(recorded, 'verdict'), was, is + why);
  }

  /** What happens within a call, and is Perdure's own doing: a sub-agent's run, or the calls of a script or a CLI. */
  async #doWithin(claimed: ClaimedToolStep, recorded: RecordedCall): Promise<void> {
    const { rerun } = this;
    const { source } = claimed.tool;
    if (source.type === 'cli') {
      const session = { step: recorded.step, name: rerun.recorded.model, without_tools: [] };
      const tools = claimed.definition.tools.filter((tool) => !tool.isForStrategies);
      const definition = inRecordedWords(rerun, { ...claimed.definition, tools });
      compareAgent(rerun, { recorded: session, definition, model: definition.model });
    }
    if (source.type === 'agent' && !remoteOf(claimed.tool, claimed.arguments)) {
      const worded = isByOwnProgram(claimed.definition, recorded) && recorded.arguments;
      // The sub-agent is started in the recorded words, so that only what the operator stated for it can differ.
      const { task, instructions, output_schema } = worded || claimed.arguments;
      const args = worded ? { ...claimed.arguments, task, instructions, output_schema } : claimed.arguments;
      const park = await rerun.stage.assigner
        .start({ ...claimed, arguments: args, tool: { ...claimed.tool, source } })
        .catch((error: unknown) => {
          if (!(error instanceof Refusal)) throw error;
          if (recorded.status !== 'failed' || recorded.child !== null)
            throw rerun.compare.differ(
              placeOf(recorded, 'result'),
              recorded.result ?? 'nothing',
              error.message,
            );
        });
      if (!park || recorded.child === null) return;
      const started = await rerun.change((change) => rerun.stage.toolSteps.commit(change, claimed, park));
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

/** Drops step numbers from the arguments, since they depend on the order in which calls end. */
function comparable(args: JsonObject | null): JsonObject {
  const { evidence_of: _steps, after_step: _step, ...rest } = args ?? {};
  return rest;
}

export function describeCall(name: string, args: JsonObject | null): string {
  return `${name} ${JSON.stringify(comparable(args), null, 2)}`;
}
