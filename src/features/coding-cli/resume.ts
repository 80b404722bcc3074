import { isFinished } from '../../domain/step.js';
import { cutMiddle } from '../../domain/text.js';
import {
  Suspended,
  chargeCutOffCalls,
  dropCutOffAttempt,
  getStep,
  mayHaveGoneOut,
  messagesOf,
  openInnerCalls,
  openKeyed,
  releaseStep,
} from '../../kernel/index.js';
import { describeOutput } from '../../platform/checks/output.js';
import type { RunChange } from '../../platform/store/store.js';
import { type Db, type StepRow, pack, unpack } from '../../platform/store/tables.js';
import { earlierInThread } from '../strategies/program.js';
import { type Calls, resultOf } from './calls.js';
import type { Session } from './session.js';

/** Limits on the account of earlier sessions: one part of it, and the whole. */
const MAX_PART_CHARS = 4000;
const MAX_ACCOUNT_CHARS = 100_000;
/** Calls with an outside effect are listed even past that limit, cut to this. */
const MAX_OUTSIDE_CHARS = 400;

const RESTARTED =
  '[Perdure] You were stopped and started again while working on this. Below is the record of your work, with ' +
  'your own tools under other names. The files are as these calls left them. Go on from there, and do not repeat a call that is done.';

const innerStepsOf = (db: Db, runId: string) =>
  db.selectFrom('steps').selectAll().where('run_id', '=', runId).where('caller_step', 'is not', null);

/**
 * Brings each step that an earlier session left open to its end. What the CLI's own calls did since the last
 * snapshot is gone, so our built-in tools make those. Throws `Suspended` while the workflow still has some.
 */
export async function finishOpenSteps(session: Session, calls: Calls): Promise<void> {
  const { store, toolSteps, execution, step } = session;
  const open = await session.change((change) => reopen(change, step.claim.step));
  const own = open.filter(
    (row) => step.definition.tools.find(({ name }) => name === unpack(row.name))?.workspace,
  );
  for (const row of own) {
    for (let claimed; (claimed = await calls.claim(row.step));) {
      const call = claimed;
      const ending = await execution.makeInner(call);
      await session.change((change) => toolSteps.commit(change, call, ending));
    }
  }
  if ((await openInnerCalls(store.db, step.claim)).steps.length > 0) throw new Suspended();
}

/** Closes a model call that was cut off, and takes up what a replayed run may have sent. Returns the open calls. */
async function reopen(change: RunChange, sessionStep: number): Promise<StepRow[]> {
  const unfinished = await innerStepsOf(change.db, change.run.id)
    .where('status', 'in', ['pending', 'running', 'cancelled'])
    .orderBy('step')
    .execute();
  for (const row of unfinished.filter(({ kind, ended_at }) => kind === 'model' && ended_at === null)) {
    await dropCutOffAttempt(change, row);
    await chargeCutOffCalls(change, row.step);
    await releaseStep(change, row, {
      status: 'failed',
      error: pack({ code: 'interrupted', message: 'The CLI was stopped.' }),
    });
  }
  const calls = unfinished
    .filter((row) => row.kind === 'tool' && (row.status !== 'cancelled' || mayHaveGoneOut(row)))
    .map((row) => ({
      key: unpack(row.call_key) ?? '',
      name: unpack(row.name),
      arguments: unpack(row.asked) ?? {},
    }));
  const reopened = await openKeyed(change, calls, await getStep(change, sessionStep));
  return reopened.filter((row) => !isFinished(row));
}

/** What the CLI is started with, and the position of the last message in it. */
export async function briefingOf(session: Session): Promise<{ text: string; told: number }> {
  const { db } = session.store;
  const { run, definition } = session.step;
  const messages = await messagesOf(db, run.id);
  const earlier = await earlierInThread(db, run);
  const account = await accountOf(db, session);
  const parts = [
    earlier && `Earlier in this conversation:\n${earlier}`,
    // The heading keeps the task's first character from being read as the start of a CLI command.
    `The task:\n${messages.map(({ text }) => unpack(text)).join('\n\n')}`,
    definition.output_schema && describeOutput(definition.output_schema),
    account && `${RESTARTED}\n\n${account}`,
  ];
  return { text: parts.filter(Boolean).join('\n\n'), told: messages.at(-1)?.position ?? 0 };
}

/** The latest steps that fit, and before those every call that changed something outside. */
async function accountOf(db: Db, { step: { run, definition } }: Session): Promise<string> {
  const rows = await innerStepsOf(db, run.id).orderBy('step', 'desc').execute();
  const isOutside = (row: StepRow) =>
    definition.tools.some(
      ({ name, effect }) => name === unpack(row.name) && ['idempotent', 'external'].includes(effect),
    );
  const lines = [];
  let chars = 0;
  for (const row of rows.filter(isFinished)) {
    if (chars > MAX_ACCOUNT_CHARS && !isOutside(row)) continue;
    const line = lineOf(row, chars > MAX_ACCOUNT_CHARS ? MAX_OUTSIDE_CHARS : MAX_PART_CHARS);
    chars += line.length;
    if (line) lines.push(line);
  }
  if (chars > MAX_ACCOUNT_CHARS)
    lines.push('(Of the oldest steps, only calls with an effect outside are listed.)');
  return lines.reverse().join('\n\n');
}

function lineOf(row: StepRow, maxChars: number): string {
  if (row.kind === 'model') {
    const text = unpack(row.reply)?.text;
    return text ? `You said: ${cutMiddle(text, maxChars)}` : '';
  }
  const call = `${unpack(row.name)} ${cutMiddle(row.asked ?? '', maxChars)}`;
  return `You called: ${call}\nResult (${row.status}): ${cutMiddle(resultOf(row).text, maxChars)}`;
}
