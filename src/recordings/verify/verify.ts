import type { Direction, ModelVerdict, Outcome, RunInput } from '../../domain/control.js';
import type { Recording } from '../../domain/recording.js';
import { Refusal } from '../../domain/refusal.js';
import { isFinished } from '../../domain/step.js';
import { isUnequipped } from '../../remote/equip.js';
import { definitionOf, workflowInputOf } from '../../runs/definitions.js';
import { finalize } from '../../runs/finalize.js';
import { getStep, outputOf } from '../../runs/journal.js';
import { findRun } from '../../runs/read/runs.js';
import type { Services } from '../../runs/services.js';
import { submitRun } from '../../runs/submit.js';
import { pack, unpack } from '../../store/stored.js';
import { direct } from '../../strategies/direct.js';
import { ROOT_CALLER } from '../../tenants/keys.js';
import { Comparer, type Difference, Diverged, RanOut } from './difference.js';
import { ModelSteps, describeEnding } from './model-steps.js';
import { Rerun, type Trial } from './rerun.js';
import { ToolSteps, describeCall } from './tool-steps.js';

export interface Verification {
  steps_compared: number;
  difference: Difference | null;
}

/**
 * Runs a recording again in an empty store. It stands in for the workflow, one step at a time and in the
 * recorded order, so that the same recording always gives the same answer.
 */
export async function verify(services: Services, recording: Recording): Promise<Verification> {
  const trial: Trial = { services, recording, compared: 0 };
  try {
    const input = await submit(trial);
    await follow(new Rerun(trial, input.runId, recording.runs[0]), input);
    return { steps_compared: trial.compared, difference: null };
  } catch (error) {
    if (!(error instanceof Diverged)) throw error;
    return { steps_compared: trial.compared, difference: error.difference };
  }
}

async function submit({ services, recording }: Trial): Promise<RunInput> {
  const { db } = services.store;
  const {
    tenant,
    overrides,
    context,
    earlier,
    made_agents,
    runs: [root],
  } = recording;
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
  const id = await submitRun(services, { ...ROOT_CALLER, tenant }, submission).catch((error: unknown) => {
    if (!(error instanceof Refusal)) throw error;
    const compare = new Comparer(root, services.config.secrets.redact);
    throw compare.differ(
      { step: null, what: 'outcome', part: 'submission' },
      'accepted',
      `refused: ${error.message}`,
    );
  });
  return workflowInputOf(db, await findRun(db, tenant, id));
}

async function follow(rerun: Rerun, input: RunInput): Promise<void> {
  const { trial, services, recorded, compare } = rerun;
  const tools = new ToolSteps(rerun, async (child, id) => {
    // One that a replay took over is another run's.
    const run = trial.recording.runs.find((each) => each.id === id);
    if (run) await follow(new Rerun(trial, child.runId, run, rerun), child);
    await finalize(services, child.runId, { status: 'cancelled' });
  });
  const kindOf = (isDirected: boolean) =>
    isDirected ? 'a program chooses the steps' : 'a model chooses the steps';
  compare.same(
    { step: null, what: 'request', part: 'strategy' },
    kindOf(recorded.is_directed),
    kindOf(input.strategy === 'directed'),
  );
  try {
    const models = recorded.is_directed ? undefined : new ModelSteps(rerun);
    const outcome = await drive(rerun, input, models, tools);
    await compareEnding(rerun, outcome, [...(models?.next ? [models.next] : []), ...tools.unmade]);
    await finalize(services, rerun.id, outcome);
  } catch (error) {
    if (!(error instanceof RanOut)) throw error;
    if (!recorded.is_cut_short)
      throw compare.differ(
        { step: null, what: 'outcome', part: 'ending' },
        describeEnding(recorded),
        'it goes on',
      );
  }
}

async function drive(
  rerun: Rerun,
  input: RunInput,
  models: ModelSteps | undefined,
  tools: ToolSteps,
): Promise<Outcome> {
  for (let { step } = input; ;) {
    const next: ModelVerdict | Direction = await (models ? models.ask(step) : askProgram(rerun));
    if ('nextStep' in next) step = next.nextStep;
    if (next.kind === 'stopped') return next.outcome;
    if (next.kind === 'answer') return { status: 'completed', step: next.step };
    if (next.kind === 'out_of_budget') await getMoney(rerun, models?.next);
    if (next.kind !== 'calls') continue;
    if (input.strategy === 'single') return { status: 'failed', error: { code: 'no_answer', message: '' } };
    await (models ? tools.makeTurn(models.turn) : tools.makeEarliest(next.calls.map((call) => call.step)));
  }
}

async function askProgram(rerun: Rerun): Promise<Direction> {
  const { db } = rerun.services.store;
  const run = await findRun(db, rerun.trial.recording.tenant, rerun.id);
  if (isUnequipped(await definitionOf(db, run))) await rerun.equip(run);
  return direct(rerun.services, rerun.id);
}

async function getMoney(rerun: Rerun, next: { step: number } | undefined): Promise<void> {
  if (await rerun.topUp()) return;
  if (!next && rerun.recorded.is_cut_short) throw new RanOut();
  const shortfall = await rerun.change((change) => Promise.resolve(unpack(change.run.shortfall)));
  throw rerun.compare.differ(
    { step: next?.step ?? null, what: 'outcome', part: 'budget' },
    'it goes on',
    `it waits: ${shortfall?.message}`,
  );
}

async function compareEnding(
  rerun: Rerun,
  outcome: Outcome,
  unmade: Rerun['recorded']['steps'],
): Promise<void> {
  const { compare, recorded } = rerun;
  await rerun.change(async (change) => {
    const { error_code: code, error_message: message } = change.run;
    const error =
      outcome.status !== 'failed'
        ? null
        : code === null
          ? (outcome.error ?? null)
          : { code, message: unpack(message) };
    const [ending, why] = [describeEnding({ ...outcome, error }), error?.message ? `: ${error.message}` : ''];
    const skipped = unmade.filter(isFinished).sort((a, b) => a.step - b.step)[0];
    const place = { step: skipped?.step ?? null, what: 'outcome' as const, part: 'ending' };
    if (recorded.is_cut_short && !skipped) return;
    if (ending !== describeEnding(recorded))
      throw compare.differ(
        place,
        recorded.is_cut_short ? 'it goes on' : describeEnding(recorded),
        ending + why,
      );
    // Calls that were in flight beside one that failed the run may have ended after it.
    if (outcome.status !== 'completed') return;
    if (skipped) {
      const was =
        skipped.kind === 'tool'
          ? describeCall(skipped.name, skipped.asked ?? skipped.arguments)
          : 'another model call';
      throw compare.differ({ ...place, what: 'call', part: skipped.name }, was, 'no call');
    }
    compare.same(
      { ...place, part: 'output' },
      recorded.output,
      outputOf(await getStep(change, outcome.step)),
    );
  });
}
