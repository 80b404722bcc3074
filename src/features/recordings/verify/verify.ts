import type { Direction, ModelVerdict, Outcome, RunInput } from '../../../domain/control.js';
import type { RecordedRun, Recording } from '../../../domain/recording.js';
import { Refusal } from '../../../domain/refusal.js';
import { OPENING_TURN, isFinished } from '../../../domain/step.js';
import type { Verification } from '../../../domain/verification.js';
import {
  ROOT_CALLER,
  definitionOf,
  findRun,
  getStep,
  messagesOf,
  outputOf,
  workflowInputOf,
} from '../../../kernel/index.js';
import { pack, unpack } from '../../../platform/store/tables.js';
import { RecordedModelSteps, describeEnding } from './model-steps.js';
import { Comparer, Diverged, ENDING, RecordingEnded, Rerun, type Stage, type Trial } from './rerun.js';
import { RecordedToolSteps, describeCall } from './tool-steps.js';

/**
 * Runs a recording again in an empty store. It stands in for the workflow, one step at a time and in the
 * recorded order, so that the same recording always gives the same answer.
 */
export async function verify(stage: Stage, recording: Recording): Promise<Verification> {
  const trial: Trial = { stage, recording, compared: 0 };
  try {
    const input = await submit(trial);
    await follow(new Rerun(trial, input.runId, recording.runs[0]), input);
    return { steps_compared: trial.compared, difference: null };
  } catch (error) {
    if (!(error instanceof Diverged)) throw error;
    return { steps_compared: trial.compared, difference: error.difference };
  }
}

async function submit({ stage, recording }: Trial): Promise<RunInput> {
  const { db } = stage.store;
  const { tenant, overrides, context, earlier, made_agents } = recording;
  const [root] = recording.runs;
  for (const { draft, ...agent } of made_agents)
    await db
      .insertInto('agents')
      .values({ ...agent, tenant, created_at: 0, is_current: 1, draft: pack(draft) })
      .execute();
  const submission = {
    ...overrides,
    agent: root.agent,
    input: root.inputs[0]?.text ?? '',
    context,
    earlier,
    mode: root.mode ?? undefined,
  };
  const id = await stage.submissions
    .submit({ ...ROOT_CALLER, tenant }, submission)
    .catch((error: unknown) => {
      if (!(error instanceof Refusal)) throw error;
      const compare = new Comparer(root, stage.live.current.secrets.redact);
      throw compare.differ({ ...ENDING, part: 'submission' }, 'accepted', `refused: ${error.message}`);
    });
  return workflowInputOf(db, await findRun(db, tenant, id));
}

async function follow(rerun: Rerun, input: RunInput): Promise<void> {
  const { trial, stage, recorded, compare } = rerun;
  const tools = new RecordedToolSteps(rerun, async (child, id) => {
    // A sub-agent that a replay took over belongs to another run, and is not in the recording.
    const run = trial.recording.runs.find((each) => each.id === id);
    if (run) {
      await takeRecordedTask(stage, child.runId, run);
      await follow(new Rerun(trial, child.runId, run, rerun), child);
    }
    await stage.finalizer.finalize(child.runId, { status: 'cancelled' });
  });
  const kindOf = (isDirected: boolean) =>
    isDirected ? 'a program chooses the steps' : 'a model chooses the steps';
  compare.same(
    { step: null, what: 'request', part: 'strategy' },
    kindOf(recorded.is_directed),
    kindOf(input.strategy === 'directed'),
  );
  try {
    const models = recorded.is_directed ? undefined : new RecordedModelSteps(rerun);
    const outcome = await drive(rerun, input, models, tools);
    await compareEnding(rerun, outcome, [...(models?.next ? [models.next] : []), ...tools.unmade]);
    await stage.finalizer.finalize(rerun.id, outcome);
  } catch (error) {
    if (!(error instanceof RecordingEnded)) throw error;
    if (!recorded.is_cut_short) throw compare.differ(ENDING, describeEnding(recorded), 'it goes on');
  }
}

/** A sub-agent's task is the arguments of its call, which have been compared, and Perdure's words around them. */
async function takeRecordedTask(
  { store }: Stage,
  runId: string,
  { inputs: [task] }: RecordedRun,
): Promise<void> {
  const [first] = await messagesOf(store.db, runId);
  if (!task || first?.kind !== 'input') return;
  await store.changeRun(runId, ({ db }) =>
    db
      .updateTable('messages')
      .set({ text: pack(task.text) })
      .where((eb) => eb.and({ run_id: runId, position: first.position }))
      .execute(),
  );
}

async function drive(
  rerun: Rerun,
  input: RunInput,
  models: RecordedModelSteps | undefined,
  tools: RecordedToolSteps,
): Promise<Outcome> {
  for (let { step } = input; ;) {
    const next: ModelVerdict | Direction = await (models ? models.ask(step) : askProgram(rerun));
    if ('nextStep' in next) step = next.nextStep;
    if (next.kind === 'stopped') return next.outcome;
    if (next.kind === 'answer') return { status: 'completed', step: next.step };
    if (next.kind === 'parked') await topUpOrDiverge(rerun, models?.next);
    if (next.kind !== 'calls') continue;
    if (input.strategy === 'single') return { status: 'failed', error: { code: 'no_answer', message: '' } };
    if (models && models.turn.now !== OPENING_TURN) await tools.makeTurn(models.turn);
    else await tools.makeEarliest(next.calls.map((call) => call.step));
  }
}

async function askProgram(rerun: Rerun): Promise<Direction> {
  const { db } = rerun.stage.store;
  const run = await findRun(db, rerun.trial.recording.tenant, rerun.id);
  if ((await definitionOf(db, run)).tools.some(({ source }) => source.type === 'pending'))
    await rerun.equip(run);
  const [first] = rerun.recorded.steps;
  const firstArguments = (first?.kind === 'tool' && first.asked) || undefined;
  return rerun.stage.directedRuns.direct(rerun.id, { firstArguments });
}

async function topUpOrDiverge(rerun: Rerun, next: { step: number } | undefined): Promise<void> {
  if (await rerun.topUp()) return;
  if (!next && rerun.recorded.is_cut_short) throw new RecordingEnded();
  const shortfall = await rerun.change((change) => Promise.resolve(unpack(change.run.shortfall)));
  const place = { ...ENDING, step: next?.step ?? null, part: 'budget' };
  throw rerun.compare.differ(place, 'it goes on', `it waits: ${shortfall?.message}`);
}

async function compareEnding(
  rerun: Rerun,
  outcome: Outcome,
  unmade: Rerun['recorded']['steps'],
): Promise<void> {
  const { compare, recorded } = rerun;
  await rerun.change(async (change) => {
    const { error_code: code, error_message: message } = change.run;
    const stored = code === null ? undefined : { code, message: unpack(message) };
    const error = outcome.status === 'failed' ? (stored ?? outcome.error ?? null) : null;
    const ending = describeEnding({ ...outcome, error });
    const why = error?.message ? `: ${error.message}` : '';
    const skipped = unmade.filter(isFinished).sort((a, b) => a.step - b.step)[0];
    const place = { ...ENDING, step: skipped?.step ?? null };
    if (recorded.is_cut_short && !skipped) return;
    const expected = recorded.is_cut_short ? 'it goes on' : describeEnding(recorded);
    if (ending !== describeEnding(recorded)) throw compare.differ(place, expected, ending + why);
    // Calls that were in flight beside one that failed the run may have ended after it.
    if (outcome.status !== 'completed') return;
    if (skipped) {
      const was =
        skipped.kind === 'tool'
          ? describeCall(skipped.name, skipped.asked ?? skipped.arguments)
          : 'another model call';
      throw compare.differ({ ...place, what: 'call', part: skipped.name }, was, 'no call');
    }
    const output = outputOf(await getStep(change, outcome.step));
    compare.same({ ...place, part: 'output' }, recorded.output, output);
  });
}
