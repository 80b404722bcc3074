// While a rehearsal would ask its model what its original asked, it takes the original's reply and pays nothing.
import { isDeepStrictEqual } from 'node:util';
import type { ModelVerdict } from '../../domain/control.js';
import type { AgentDefinition } from '../../domain/definition.js';
import type { ModelRequest } from '../../domain/middleware.js';
import { nanosToUsd } from '../../domain/money.js';
import type { Prompt } from '../../domain/prompt.js';
import type { Recovery } from '../../domain/recovery.js';
import { ORIGINAL_CANCELLED } from '../../domain/rehearsal.js';
import type { ModelReply } from '../../domain/transcript.js';
import { readOutput } from '../../platform/checks/output.js';
import type { RunChange } from '../../platform/store/store.js';
import { type MessageRow, type RunRow, type StepRow, pack, unpack } from '../../platform/store/tables.js';
import type { Judging } from '../approvals/ask.js';
import { Denied, originOf } from '../config/hooks.js';
import { definitionOf } from '../journal/definitions.js';
import { addMessage, markMessagesRead } from '../journal/messages.js';
import { failRun, recoveryOf, remember } from '../journal/progress.js';
import { contextOf } from '../journal/runs.js';
import { findStep, openStep, writeStep } from '../journal/steps.js';
import { loadHistory } from '../journal/transcript.js';
import { placeOf, termsOf } from '../rehearsal/terms.js';
import { adoptState } from '../threads/state.js';
import { statedIn } from './stated.js';
import { openCalls, verdictOfTurn, vetReply } from './turn.js';

type Follows = Exclude<Recovery['follows'], false>;

/** Whether runs of these two would begin by asking the same of the same model. */
export function asksAlike(a: AgentDefinition, b: AgentDefinition): boolean {
  return isDeepStrictEqual(statedIn(a), statedIn(b));
}

/** Returns nothing if the step needs a real call. All later steps of the run then do too. */
export async function reuseStep(
  change: RunChange,
  judging: Judging,
  step: number,
): Promise<ModelVerdict | undefined> {
  const { db, run } = change;
  const { follows } = recoveryOf(change);
  if (follows === false || run.original_id === null || !termsOf(run)?.reusesReplies) return undefined;
  const original = await db
    .selectFrom('runs')
    .selectAll()
    .where('id', '=', run.original_id)
    .executeTakeFirst();
  const verdict =
    original && (await isOnCourse(change, original, follows))
      ? await takeNextStep(change, judging, { original, step, after: follows?.original ?? 0 })
      : undefined;
  if (!verdict) remember(change, { follows: false });
  return verdict;
}

async function isOnCourse(change: RunChange, original: RunRow, follows: Follows): Promise<boolean> {
  const { db, run } = change;
  const [own, theirs] = [unpack(run.budget), unpack(original.budget)];
  // From here on, only one of the two is told to wrap up.
  if (own.soft_turns !== theirs.soft_turns && run.turns >= Math.min(own.soft_turns, theirs.soft_turns))
    return false;
  if (follows) return hasSameResults(change, follows.own);
  return (
    run.mode === original.mode && asksAlike(await definitionOf(db, run), await definitionOf(db, original))
  );
}

/** Whether the model would read of the turn's calls what the original's did. */
async function hasSameResults({ db, run }: RunChange, turn: number): Promise<boolean> {
  const made = await db
    .selectFrom('steps')
    .select(['step', 'caller_step', 'counterpart', 'status', 'result', 'images', 'edited'])
    .where('run_id', '=', run.id)
    .where('step', '>', turn)
    .where((eb) => eb.and({ kind: 'tool', reused: 0 }))
    .execute();
  const followsVerdicts = !termsOf(run)?.playsOutVerdicts;
  for (const own of made) {
    // A call with no counterpart was refused as invalid, as the original's was.
    if (own.caller_step !== null || own.counterpart === null) continue;
    const { run_id, step } = placeOf(own.counterpart);
    const twin = await findStep(db, run_id, step);
    if (!twin) return false;
    const denials = [own, twin].filter(({ status }) => status === 'denied').length;
    const hasInnerDenial = made.some((each) => each.caller_step === own.step && each.status === 'denied');
    const isAlike =
      twin.status === 'cancelled' ||
      denials === 2 ||
      (followsVerdicts && (denials === 1 || hasInnerDenial || own.edited !== twin.edited)) ||
      (own.status === twin.status && own.result === twin.result && own.images === twin.images);
    if (!isAlike) return false;
  }
  return true;
}

async function takeNextStep(
  change: RunChange,
  judging: Judging,
  { original, step, after }: { original: RunRow; step: number; after: number },
): Promise<ModelVerdict | undefined> {
  const { db, run } = change;
  const recorded = await nextStepOf(change, original.id, after);
  if (!recorded) return endLike(change, original);
  const isTurn = recorded.purpose === 'turn';
  if (isTurn && run.turns >= unpack(run.budget).max_turns) return undefined;
  const excess = recorded.step === original.answer_step && describeExcess(run, original);
  if (excess) return failRun(change, { code: 'budget_exceeded', message: excess });
  const messages = await messagesToAdd(change, recorded);
  if (!messages) return undefined;
  for (const { kind, text, images } of messages)
    await addMessage(change, kind, unpack(text), unpack(images) ?? []);

  const definition = await definitionOf(db, run);
  const heard = isTurn ? await throughHooks(change, judging, { definition, recorded, step }) : undefined;
  if (heard && 'error' in heard) return failRun(change, heard.error);
  const reply = heard?.reply ?? unpack(recorded.reply);
  const calls = isTurn && reply?.calls.length ? await vetReply(judging, change, reply) : undefined;
  await markMessagesRead(change, step);
  await openStep(change, {
    step,
    turn_step: step,
    kind: 'model',
    status: 'completed',
    reused: 1,
    counterpart: `${original.id}-${recorded.step}`,
    started_at: change.now,
    ended_at: change.now,
    name: recorded.name,
    purpose: recorded.purpose,
    compacted: recorded.compacted,
    reply: heard ? pack(heard.reply) : recorded.reply,
    output: heard ? heard.output : recorded.output,
  });
  if (recorded.state) await adoptState(change, step, recorded.state);
  remember(change, { follows: !heard && { original: recorded.step, own: step } });
  if (!isTurn || !reply) return { kind: 'unfinished', nextStep: step + 1 };

  change.update({ turns: run.turns + 1 });
  change.emit('model.completed', { step, stop: reply.stop, calls: reply.calls.length, cost_usd: 0 });
  if (calls) await openCalls(judging, change, step, calls);
  else if (original.answer_step !== recorded.step) await queueFollowUp(change, original.id, recorded.step);
  return verdictOfTurn(change, judging.config, step, reply);
}

/** Reused replies are not charged, so a limit that has been lowered is held against what the original used in all. */
function describeExcess(run: RunRow, original: RunRow): string | undefined {
  const [own, theirs] = [unpack(run.budget), unpack(original.budget)];
  const used = {
    max_usd: nanosToUsd(original.cost_nanos),
    max_tokens: original.input_tokens + original.output_tokens,
  };
  const passed = (['max_usd', 'max_tokens'] as const).find(
    (limit) => own[limit] !== theirs[limit] && used[limit] > (own[limit] ?? Infinity),
  );
  return passed && `The original used ${used[passed]}, which is over a ${passed} of ${own[passed]}.`;
}

function nextStepOf({ db }: RunChange, runId: string, after: number): Promise<StepRow | undefined> {
  return db
    .selectFrom('steps')
    .selectAll()
    .where('run_id', '=', runId)
    .where('step', '>', after)
    .where((eb) => eb.and({ kind: 'model', status: 'completed' }))
    .where('purpose', 'in', ['turn', 'summary'])
    .orderBy('step')
    .limit(1)
    .executeTakeFirst();
}

/** The original stopped here, and so does its rehearsal, unless it has other limits than those that stopped it. */
function endLike(change: RunChange, original: RunRow): ModelVerdict | undefined {
  const limitsOf = (run: RunRow) => ({ ...unpack(run.budget), on_exceeded: undefined });
  const hasOtherLimits = !isDeepStrictEqual(limitsOf(change.run), limitsOf(original));
  if (original.status === 'completed' || (original.error_code === 'budget_exceeded' && hasOtherLimits))
    return undefined;
  return failRun(change, {
    code: original.error_code ?? ORIGINAL_CANCELLED,
    message: unpack(original.error_message) ?? 'The original was cancelled at this point.',
  });
}

/** The messages that the recorded step read and that the run lacks. Returns nothing if the run has any other. */
async function messagesToAdd({ db, run }: RunChange, recorded: StepRow): Promise<MessageRow[] | undefined> {
  const messages = db.selectFrom('messages').selectAll();
  const rows = await messages
    .where((eb) => eb.and({ run_id: recorded.run_id, step: recorded.step }))
    .unionAll(messages.where('run_id', '=', run.id).where('step', 'is', null))
    .orderBy('position')
    .execute();
  const lacking = rows.filter(({ run_id }) => run_id !== run.id);
  for (const own of rows.filter(({ run_id }) => run_id === run.id)) {
    const at = lacking.findIndex((each) => each.text === own.text && each.images === own.images);
    if (at < 0) return undefined;
    lacking.splice(at, 1);
  }
  return lacking;
}

/** The original went on after a reply with no calls, because it had a message to read. */
async function queueFollowUp(change: RunChange, originalId: string, after: number): Promise<void> {
  const message = await change.db
    .selectFrom('messages')
    .selectAll()
    .where('run_id', '=', originalId)
    .where((eb) => eb('step', '>', after).or('step', 'is', null))
    .where('kind', 'in', ['input', 'notice'])
    .orderBy('position')
    .limit(1)
    .executeTakeFirst();
  if (message) await addMessage(change, message.kind, unpack(message.text), unpack(message.images) ?? []);
}

type Heard = { error: { code: string; message: string } } | { reply: ModelReply; output: StepRow['output'] };

/** Shows a recorded turn to the operator's middleware. Returns nothing if that leaves it as it is. */
async function throughHooks(
  change: RunChange,
  { config: { hooks, secrets } }: Judging,
  { definition, recorded, step }: { definition: AgentDefinition; recorded: StepRow; step: number },
): Promise<Heard | undefined> {
  const { db, tx, run } = change;
  const before = unpack(recorded.reply);
  if (!hooks.seesModels || !before) return undefined;
  const request: ModelRequest = {
    ...originOf({ run, definition, step, context: await contextOf(db, run.id) }),
    model: definition.model.name,
    purpose: 'turn',
    instructions: definition.instructions,
    transcript: (await loadHistory(db, run, step)).transcript,
  };
  return tx.outside(`hooks ${step}`, async (): Promise<Heard | undefined> => {
    try {
      await hooks.beforeModel(request);
      const reply = await hooks.afterModel(request, before);
      // A text that some hook has rewritten already must not be rewritten twice.
      if (reply === before || !recorded.is_verbatim) return undefined;
      const schema = recorded.output !== null && definition.output_schema;
      const read = schema && (await readOutput(reply.text, schema, run.tenant));
      if (read && !read.ok)
        return { error: { code: 'output_invalid', message: 'With middleware, the answer no longer fits.' } };
      return { reply, output: read ? pack(read.value) : null };
    } catch (error) {
      if (!(error instanceof Denied)) throw error;
      return { error: { code: 'denied_by_middleware', message: secrets.redact(error.message) } };
    }
  });
}

/** The reply that the original's risk judge gave to this same prompt, if the run is on its original's course. */
export async function reuseRatings(
  change: RunChange,
  row: StepRow,
  { definition, prompt }: { definition: AgentDefinition; prompt: Prompt },
): Promise<ModelReply | undefined> {
  const { follows } = recoveryOf(change);
  const { original_id: originalId } = change.run;
  if (!follows || originalId === null) return undefined;
  const twin = await findStep(change.db, originalId, follows.original + row.step - follows.own);
  const asked = twin?.purpose === 'judge' ? unpack(twin.sent)?.own : undefined;
  const reply = unpack(twin?.reply ?? null);
  const isSame =
    asked &&
    'transcript' in asked &&
    isDeepStrictEqual(asked.transcript, prompt.transcript) &&
    unpack(twin?.name ?? null) === (definition.judge ?? definition.model).name;
  if (!twin || !reply || !isSame) return undefined;
  await writeStep(change, row, { reused: 1, counterpart: `${originalId}-${twin.step}` });
  return reply;
}
