// The calls that a tree of runs has made, as a rehearsal looks them up and a backtest compares them.
import stringify from 'safe-stable-stringify';
import { type AgentDefinition, isOutside } from '../../domain/definition.js';
import type { JsonObject } from '../../domain/json.js';
import { effectOf } from '../../domain/policy/judge-call.js';
import type { StepStatus, VerdictKind } from '../../domain/step.js';
import { readArguments } from '../../domain/transcript.js';
import { marksOfDecision } from '../../platform/store/correction-marks.js';
import { type ApprovalRow, type Db, type RunRow, unpack } from '../../platform/store/tables.js';
import type { Config } from '../config/config.js';
import { definitionOf } from '../journal/definitions.js';
import { wasMade } from '../journal/made-calls.js';
import { findStep } from '../journal/steps.js';

export interface RecordedCall {
  /** Its run and its step, as a step's `counterpart` has them. */
  id: string;
  runId: string;
  step: number;
  tool: string;
  /** What the strategy or the script that made it knows it by. */
  key: string | null;
  /** The arguments that its maker gave, before any default or edit. Null if they could not be read. */
  proposed: JsonObject | null;
  /** The arguments as they were sent, or would have been. Null if they were not accepted. */
  arguments: JsonObject | null;
  isEdited: boolean;
  status: StepStatus;
  /** Null if it was never judged, or if a replay took it from another run. */
  verdict: VerdictKind | null;
  reason: string;
  /** What an approver did, other than approve it. */
  correction: 'denied' | 'edited' | null;
  /** Its approver allowed the tool for the rest of the run. */
  isGrant: boolean;
  /** It was asked about only as part of a batch. */
  isBystander: boolean;
  /** It went out or may have, or in a rehearsal, it would have. */
  isMade: boolean;
  startedAt: number | null;
  /** A rehearsal did not make it. */
  isHeld: boolean;
  /** It was made, and has an outside effect. */
  isAction: boolean;
  hasInnerCalls: boolean;
  childRunId: string | null;
  treeBefore: string;
  changesFiles: boolean;
  /** After it, something lived in the sandbox that no snapshot holds, such as a process. */
  leavesVolatile: boolean;
  /** See `surroundingsOf`. */
  surroundings: string;
  counterpart: string | null;
}

/** Stands for what a call that stays within its run depends on, beside its arguments and the files. */
export function surroundingsOf({ environment, skills: own }: AgentDefinition): string {
  const { env, mounts, network, skills } = environment;
  return stringify([env, mounts, network, skills, own?.tree]);
}

/** The tool steps of a run and of the sub-agents that it started or took over, each sub-agent's after its own call. */
export async function loadCalls(db: Db, config: Config, runId: string): Promise<RecordedCall[]> {
  const run = await db.selectFrom('runs').selectAll().where('id', '=', runId).executeTakeFirst();
  if (!run) return [];
  const calls: RecordedCall[][] = [];
  const children = new Set<string>();
  for (const call of await loadOwnCalls(db, config, run)) {
    calls.push([call]);
    if (call.childRunId === null || children.has(call.childRunId)) continue;
    children.add(call.childRunId);
    calls.push(await loadCalls(db, config, call.childRunId));
  }
  return calls.flat();
}

function selectCalls(db: Db, runId: string) {
  return (
    db
      .selectFrom('steps')
      .select(['step', 'turn_step', 'caller_step', 'name', 'status', 'epoch', 'reused', 'in_doubt', 'edited'])
      .select(['call_key', 'asked', 'given', 'arguments', 'approval_id', 'child_run_id', 'workspace'])
      .select(['counterpart', 'rehearsed', 'started_at'])
      .where('run_id', '=', runId)
      .where('kind', '=', 'tool')
      // Such a step only holds the place of a call that a later step of a replay takes up.
      .where((eb) => eb.or([eb('reused', '=', 0), eb('status', '!=', 'cancelled')]))
      .orderBy('step')
      .execute()
  );
}

type Row = Awaited<ReturnType<typeof selectCalls>>[number];

async function loadOwnCalls(db: Db, config: Config, run: RunRow): Promise<RecordedCall[]> {
  const rows = await selectCalls(db, run.id);
  const definition = await definitionOf(db, run);
  const tools = config.toolsOf(definition).map((tool) => config.tools.withTraits(tool));
  const environment = { ...definition.environment, mode: run.mode };
  const surroundings = surroundingsOf(definition);
  const asked = rows.some(({ approval_id }) => approval_id !== null) ? await loadAsked(db, run) : undefined;
  const callers = new Set(rows.map(({ caller_step }) => caller_step));

  const calls: RecordedCall[] = [];
  let tree = unpack(run.base_workspace).tree;
  for (const row of rows) {
    const [name, args, rehearsed] = [unpack(row.name), unpack(row.arguments), unpack(row.rehearsed)];
    const after = unpack(row.workspace);
    const tool = tools.find((each) => each.name === name);
    const isOutward = tool !== undefined && args !== null && isOutside(effectOf(tool, args, environment));
    const isHeld = rehearsed?.isHeld === true;
    const isMade = rehearsed && isOutward ? isHeld : wasMade(row);
    calls.push({
      id: `${run.id}-${row.step}`,
      runId: run.id,
      step: row.step,
      tool: name,
      key: unpack(row.call_key),
      proposed:
        args === null || row.edited
          ? await readProposed(db, config, { run, definition, row })
          : (unpack(row.given) ?? args),
      arguments: args,
      isEdited: row.edited === 1,
      status: row.status,
      ...rulingOn(row, asked?.get(row.step)),
      isMade,
      startedAt: row.started_at,
      isHeld,
      isAction: isOutward && isMade,
      hasInnerCalls: callers.has(row.step),
      childRunId: row.child_run_id,
      treeBefore: tree,
      changesFiles: after !== null && after.tree !== tree,
      leavesVolatile: Boolean(after?.volatile.length),
      surroundings,
      counterpart: row.counterpart,
    });
    tree = after?.tree ?? tree;
  }
  return calls;
}

async function readProposed(
  db: Db,
  config: Config,
  { run, definition, row }: { run: RunRow; definition: AgentDefinition; row: Row },
): Promise<JsonObject | null> {
  if (row.asked !== null) return unpack(row.asked);
  const turn = await findStep(db, run.id, row.turn_step);
  const call = unpack(turn?.reply ?? null)?.calls[row.step - row.turn_step - 1];
  const read = call && readArguments(config.tools.unwrap(definition.tools, call));
  return read?.ok ? read.value : null;
}

interface Asked {
  approval: ApprovalRow;
  isBystander: boolean;
}

/** The latest approval of each step, other than one about its outcome. */
async function loadAsked(db: Db, { id, tenant }: RunRow): Promise<Map<number, Asked>> {
  const approvals = await db
    .selectFrom('approvals')
    .selectAll()
    .where('run_id', '=', id)
    .where('kind', '!=', 'unknown_outcome')
    .orderBy('id')
    .execute();
  // Only the audit trail says which calls of a batch needed it.
  const trail = db
    .selectFrom('audit')
    .select('data')
    .where((eb) => eb.and({ run_id: id, tenant, type: 'verdict' }));
  const verdicts = approvals.some(({ calls }) => calls !== null) ? await trail.execute() : [];
  const needed = new Set(
    verdicts
      .map(({ data }) => unpack(data) as { step?: number; verdict?: string })
      .flatMap(({ step, verdict }) => (verdict === 'ask' ? [step] : [])),
  );
  return new Map(
    approvals.flatMap((approval) =>
      (unpack(approval.calls) ?? [approval]).map(({ step }) => {
        const isBystander = approval.calls !== null && !needed.has(step);
        return [step, { approval, isBystander }] as const;
      }),
    ),
  );
}

function rulingOn(
  row: Row,
  asked: Asked | undefined,
): Pick<RecordedCall, 'verdict' | 'reason' | 'correction' | 'isGrant' | 'isBystander'> {
  const approval = asked?.approval;
  const decision = approval?.status === 'decided' ? unpack(approval.decision)?.decision : undefined;
  const marks = approval && marksOfDecision(decision, unpack(approval.arguments));
  return {
    verdict: verdictOf(row, approval),
    reason: unpack(row.rehearsed)?.reason ?? unpack(approval?.detail ?? null) ?? '',
    correction: marks && approval.kind === 'tool_call' ? ('was_denied' in marks ? 'denied' : 'edited') : null,
    isGrant: decision?.decision === 'approve' && decision.for_rest_of_run === true,
    isBystander: asked?.isBystander ?? false,
  };
}

/** The verdict that a rehearsal has noted on a call. Middleware denies one that is really made after that. */
export function rehearsedVerdictOf(
  row: Pick<Row, 'rehearsed' | 'status' | 'epoch'>,
): VerdictKind | undefined {
  const noted = unpack(row.rehearsed)?.verdict;
  return noted && row.status === 'denied' && row.epoch > 0 ? 'deny' : noted;
}

function verdictOf(row: Row, approval: ApprovalRow | undefined): VerdictKind | null {
  const noted = rehearsedVerdictOf(row);
  if (noted) return noted;
  // A replay is asked about a repeated call whatever its policy says.
  if (row.reused || approval?.already_made) return null;
  const decision = unpack(approval?.decision ?? null)?.decision.decision;
  if (row.status === 'denied' && (!approval || decision === 'approve')) return 'deny';
  if (approval) return 'ask';
  return row.epoch > 0 ? 'allow' : null;
}
