import { findMade } from '../agents/made.js';
import { type AgentDefinition, isDirected } from '../domain/definition.js';
import { RECORDING_FORMAT, type RecordedRun, type Recording } from '../domain/recording.js';
import { Refusal } from '../domain/refusal.js';
import { definitionOf } from '../runs/definitions.js';
import { findStep, outputOf } from '../runs/journal.js';
import { messagesOf } from '../runs/messages.js';
import { findRun } from '../runs/read/runs.js';
import { modelsIn } from '../domain/definition.js';
import type { Services } from '../runs/services.js';
import { transcriptAfter } from '../runs/transcript.js';
import { unpack } from '../store/stored.js';
import type { Db, RunRow } from '../store/tables.js';
import { redactData, withoutValues } from './redact.js';
import { offeredBy, settingsOfModel } from './request.js';
import { recordSteps, viewMessage } from './steps.js';
import type { Store } from '../store/store.js';

const MAX_CHARS = 128 * 2 ** 20;
const OUTSIDE_CAUSES = ['workflow_ended', 'workflow_lost', 'restored', 'internal_error', 'files_refused'];

export async function exportRun(
  { store, config, vault }: Services,
  tenant: string,
  runId: string,
  { withContext }: { withContext: boolean },
): Promise<Recording> {
  const { db } = store;
  const root = await findRun(db, tenant, runId);
  if (root.root_run_id)
    throw new Refusal('sub_agent', `${runId} is a sub-agent. Export ${root.root_run_id}, which holds it.`);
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

/** They are in the database and not in the config, so the recording must bring them. */
async function madeAgentsOf(db: Db, runs: RunRow[]): Promise<Recording['made_agents']> {
  const [ran, listed] = [new Map<string, string>(), new Map<string, string>()];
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
