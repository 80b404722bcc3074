import { Injectable } from '@nestjs/common';
import type { RunError } from '../../domain/control.js';
import { type AgentDefinition, type ModelSpec, isDirected, modelsIn } from '../../domain/definition.js';
import type { Emitted } from '../../domain/event.js';
import type { JsonObject } from '../../domain/json.js';
import type { OfferedTool } from '../../domain/prompt.js';
import {
  type Intervention,
  RECORDING_FORMAT,
  type RecordedCall,
  type RecordedMessage,
  type RecordedRun,
  type Recording,
} from '../../domain/recording.js';
import { redactData } from '../../domain/redaction.js';
import { Refusal } from '../../domain/refusal.js';
import { timestamp } from '../../domain/scalars.js';
import type { Purpose } from '../../domain/step.js';
import {
  LiveConfig,
  Vault,
  definitionOf,
  findRun,
  findStep,
  listedTools,
  messagesOf,
  outputOf,
  statedOf,
  transcriptAfter,
  wholeResultOf,
} from '../../kernel/index.js';
import { Store } from '../../platform/store/store.js';
import {
  type ApprovalRow,
  type Db,
  type MessageRow,
  type RunRow,
  type StepRow,
  pack,
  unpack,
} from '../../platform/store/tables.js';
import { findMade } from '../agents/made.js';
import { withoutValues } from './redact.js';

const MAX_CHARS = 128 * 2 ** 20;
const OUTSIDE_CAUSES = [
  'workflow_ended',
  'workflow_lost',
  'restored',
  'internal_error',
  'files_refused',
  'tool_unavailable',
];
/** The failures that lead to another request, and not to the same one again. */
const REPAIRED_FAILURES = ['context_overflow', 'bad_tool_call', 'provider_rejected'];

/** Makes a redacted recording of a run and its sub-agents. */
@Injectable()
export class Exporter {
  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly vault: Vault,
  ) {}

  async export(tenant: string, runId: string, { withContext }: { withContext: boolean }): Promise<Recording> {
    const { store, vault } = this;
    const config = this.live.current;
    const { db } = store;
    const root = await findRun(db, tenant, runId);
    if (root.root_run_id)
      throw new Refusal('sub_agent', `${runId} is a sub-agent. Export ${root.root_run_id}, which holds it.`);
    if (root.rehearsal !== null)
      throw new Refusal(
        'invalid_request',
        `${runId} is a rehearsal. Its calls were not made, so it has no recording.`,
      );
    if (root.in_line)
      throw new Refusal('run_not_started', `${runId} is still waiting for its turn in its thread.`);
    const below = await db
      .selectFrom('runs')
      .selectAll()
      .where('root_run_id', '=', runId)
      .orderBy('id')
      .execute();
    await requireSmallEnough(db, runId);

    const runs: Recording['runs'] = [await recordRun(store, root)];
    for (const run of below) runs.push(await recordRun(store, run));
    const request = await db
      .selectFrom('run_requests')
      .selectAll()
      .where('run_id', '=', runId)
      .executeTakeFirstOrThrow();
    const recording: Recording = {
      format: RECORDING_FORMAT,
      tenant,
      overrides: unpack(request.overrides),
      context: withContext ? unpack(request.context) : withoutValues(unpack(request.context)),
      earlier: await transcriptAfter(db, root.previous_run_id),
      made_agents: await madeAgentsOf(db, [root, ...below]),
      runs,
    };
    return redactData(recording, config.secrets.with(await vault.open(tenant)).redact);
  }
}

async function requireSmallEnough(db: Db, runId: string): Promise<void> {
  const tree = db
    .selectFrom('runs')
    .select('id')
    .where((eb) => eb('id', '=', runId).or('root_run_id', '=', runId));
  const sums = await db
    .selectFrom('steps')
    .select((eb) =>
      (['reply', 'result', 'whole_result', 'compacted'] as const).map((column) =>
        eb.fn.sum<number | string | null>(eb.fn('length', [column])).as(column),
      ),
    )
    .where('run_id', 'in', tree)
    .executeTakeFirstOrThrow();
  const blobs = db
    .selectFrom('steps')
    .select('whole_blob')
    .where('run_id', 'in', tree)
    .where('whole_blob', 'is not', null);
  const sizes = [
    ...Object.values(sums),
    ...(await blobs.execute()).map((row) => unpack(row.whole_blob)?.size),
  ];
  if (sizes.reduce((total: number, chars) => total + Number(chars), 0) > MAX_CHARS)
    throw new Refusal(
      'request_too_large',
      `The replies and results of ${runId} are over the 128 MiB that a recording may hold.`,
    );
}

async function recordRun(store: Store, run: RunRow): Promise<RecordedRun> {
  const { db } = store;
  const definition = await definitionOf(db, run);
  const messages = await messagesOf(db, run.id);
  const { steps, last_changes } = await recordSteps(store, run.id, messages);
  const answer = run.status === 'completed' && (await findStep(db, run.id, run.answer_step ?? 0));
  const error =
    run.status === 'failed' ? { code: run.error_code ?? '', message: unpack(run.error_message) ?? '' } : null;
  return {
    id: run.id,
    agent: definition.name,
    is_directed: isDirected(definition),
    mode: firstModeOf(run, definition, [...steps.flatMap((step) => step.preceded_by), ...last_changes]),
    instructions: definition.instructions,
    tools: offeredBy(definition),
    stated: statedOf(definition),
    model: definition.model.name,
    models: Object.fromEntries(modelsIn(definition).map((model) => [model.name, settingsOfModel(model)])),
    remote_tools: definition.tools.flatMap(({ source, description, parameters, effect }) =>
      source.type === 'remote'
        ? [{ server: source.server, name: source.tool, description, parameters, effect }]
        : [],
    ),
    inputs: messages.filter(({ kind }) => kind === 'input').map(viewMessage),
    steps,
    last_changes,
    withdrawn: await readWithdrawn(db, run.id),
    status: run.status,
    is_cut_short: error ? hasOutsideCause(run, error) : run.status !== 'completed',
    output: answer ? outputOf(answer) : null,
    error,
  };
}

/** Time worked, and charges for attempts that were cut off, are not recorded. */
function hasOutsideCause(
  { estimated }: RunRow,
  { code, message }: { code: string; message: string },
): boolean {
  if (code === 'budget_exceeded') return estimated === 1 || message.startsWith('max_working_time');
  return OUTSIDE_CAUSES.includes(code);
}

/** Only the latest mode is stored. If the first change was to the agent's own, the run began in `plan`. */
function firstModeOf(run: RunRow, { environment }: AgentDefinition, changes: RecordedRun['last_changes']) {
  const [changedTo] = changes.flatMap((change) => ('mode' in change ? [change.mode] : []));
  if (changedTo) return changedTo === environment.mode ? 'plan' : null;
  return run.mode === environment.mode ? null : run.mode;
}

/** Agents made through the API are not in the config, so the recording must include them. */
async function madeAgentsOf(db: Db, runs: RunRow[]): Promise<Recording['made_agents']> {
  const ran = new Map<string, string>();
  const listed = new Map<string, string>();
  for (const run of runs) {
    const { name, made, delegates } = await definitionOf(db, run);
    if (made) ran.set(name, `${name}@${made.version}`);
    if (made) for (const delegate of delegates) listed.set(delegate.name, delegate.name);
  }
  const agents = [];
  for (const reference of new Map([...listed, ...ran]).values()) {
    const row = await findMade(db, runs[0]?.tenant ?? '', reference);
    if (row) agents.push({ name: row.name, version: row.version, draft: unpack(row.draft) });
  }
  return agents;
}

export function viewMessage({ kind, text, images }: MessageRow): RecordedMessage {
  return { kind, text: unpack(text), images: unpack(images) ?? undefined };
}

async function recordSteps(
  { db, blobs }: Store,
  runId: string,
  messages: MessageRow[],
): Promise<Pick<RecordedRun, 'steps' | 'last_changes'>> {
  const rows = await db.selectFrom('steps').selectAll().where('run_id', '=', runId).orderBy('step').execute();
  const { changes, refusals, last_changes } = await readEvents(db, runId);
  const approvals = await approvalsByStep(db, runId);
  const read = new Map<number | null, RecordedMessage[]>(messages.map(({ step }) => [step, []]));
  for (const message of messages) read.get(message.step)?.push(viewMessage(message));

  for (const row of rows)
    if (row.whole_blob) row.whole_result = pack((await wholeResultOf(blobs, row)) ?? '');
  const steps = rows
    // Reused steps that are cancelled only hold an idempotency key for a replay.
    .filter(({ reused, status }) => !(reused && status === 'cancelled'))
    .map((row): RecordedRun['steps'][number] => {
      const { step, status } = row;
      const common = {
        step,
        status,
        name: unpack(row.name),
        reused: row.reused === 1,
        preceded_by: changes.get(step) ?? [],
      };
      if (row.kind === 'tool') return { kind: 'tool', ...common, ...viewCall(row, approvals.get(step)) };
      const reply = unpack(row.reply);
      return {
        kind: 'model',
        ...common,
        purpose: row.purpose as Purpose,
        messages: read.get(step) ?? [],
        without_tools: unpack(row.sent)?.withoutTools ?? [],
        refusals: refusals.get(step) ?? [],
        reply: reply && { ...reply, envelope: undefined },
        error: unpack(row.error),
        compacted: unpack(row.compacted),
      };
    });
  return { steps, last_changes };
}

function viewCall(row: StepRow, approval: ApprovalRow | undefined) {
  const decision = approval?.status === 'decided' ? unpack(approval.decision)?.decision : undefined;
  const decided = decision ? { ...decision, actor: undefined } : null;
  return {
    turn_step: row.turn_step,
    caller_step: row.caller_step,
    known_as: unpack(row.call_key),
    asked: unpack(row.asked),
    verdict: row.reused ? null : approval ? ('ask' as const) : verdictUnasked(row),
    approvers: unpack(approval?.approvers ?? null),
    over_allowances: unpack(approval?.allowances ?? null) ?? undefined,
    decision: approval?.status === 'expired' ? ('expired' as const) : decided,
    arguments: unpack(row.arguments),
    given: unpack(row.given) ?? undefined,
    was_sent: row.epoch > 0,
    result: unpack(row.result),
    whole_result: unpack(row.whole_result),
    images: unpack(row.images),
    report: unpack(row.output),
    child: row.child_run_id,
    ended_at: timestamp(row.ended_at),
  };
}

/** The verdict on a call that needed no approval. Null if it has yet to be judged. */
export function verdictUnasked(row: StepRow): RecordedCall['verdict'] {
  if (row.status === 'denied') return 'deny';
  // A call that waited out an outage that others had found was allowed, though it was never claimed.
  if (row.epoch > 0 || row.outage_since !== null) return 'allow';
  return row.status === 'failed' ? 'invalid' : null;
}

async function approvalsByStep(db: Db, runId: string): Promise<Map<number, ApprovalRow>> {
  const rows = await db
    .selectFrom('approvals')
    .selectAll()
    .where('run_id', '=', runId)
    .where('kind', '!=', 'unknown_outcome')
    .execute();
  return new Map(rows.flatMap((row) => (unpack(row.calls) ?? [row]).map(({ step }) => [step, row] as const)));
}

async function readWithdrawn(db: Db, run_id: string): Promise<string[] | undefined> {
  const events = db.selectFrom('events').select('data');
  const rows = await events.where((eb) => eb.and({ run_id, type: 'grant.withdrawn' })).execute();
  return rows.length > 0 ? rows.map(({ data }) => (unpack(data) as { tool: string }).tool) : undefined;
}

async function readEvents(db: Db, runId: string) {
  const rows = await db
    .selectFrom('events')
    .select(['type', 'data'])
    .where('run_id', '=', runId)
    .where('type', 'in', ['budget.changed', 'mode.changed', 'model.started', 'model.failed', 'tool.started'])
    .orderBy('id')
    .execute();
  const changes = new Map<number, Intervention[]>();
  const refusals = new Map<number, RunError[]>();
  const pending: Intervention[] = [];
  let purpose: Purpose | undefined;
  for (const row of rows) {
    const { type, data } = { type: row.type, data: unpack(row.data) } as Emitted;
    if (type === 'budget.changed' || type === 'mode.changed') pending.push(data);
    if (type === 'model.started') purpose = data.purpose;
    if ((type === 'model.started' || type === 'tool.started') && pending.length > 0)
      changes.set(data.step, [...(changes.get(data.step) ?? []), ...pending.splice(0)]);
    if (type !== 'model.failed' || purpose !== 'turn') continue;
    if (data.retry_in_ms !== null && REPAIRED_FAILURES.includes(data.error.code))
      refusals.set(data.step, [...(refusals.get(data.step) ?? []), data.error]);
  }
  return { changes, refusals, last_changes: pending };
}

// The parts of a request that a recording keeps. No address or header is among them.

/** The tools that a run offers, each with its whole schema, though a model may be shown less. */
export function offeredBy(definition: AgentDefinition): OfferedTool[] {
  const tools = listedTools(definition);
  return tools.map(({ name, description, parameters }) => ({ name, description, parameters }));
}

export function settingsOfModel({ provider, id, params, effort }: ModelSpec): JsonObject {
  return { provider, id, params, effort: effort ?? null };
}
