import type { Duplex } from 'node:stream';
import { Refusal } from '../../domain/refusal.js';
import { durationMs } from '../../domain/scalars.js';
import { cutMiddle } from '../../domain/text.js';
import { hasUnreadMessage } from '../../runs/messages.js';
import type { CallEnding } from '../../runs/tool-commit.js';
import { type Finished, describe, execute, explain } from '../../sandbox/execute.js';
import { Output } from '../../sandbox/output.js';
import type { Sandbox } from '../../sandbox/sandbox.js';
import { Calls } from './calls.js';
import { Conversation, ownToolsOf } from './conversation.js';
import { createGateway } from './gateway.js';
import { Paused } from './model-calls.js';
import { findProgram, requireRunnable } from './program.js';
import { type MakeCall, briefingOf, finishOpenSteps } from './resume.js';
import type { Session } from './session.js';
import { UNFINISHED } from './strategy.js';

export { Session } from './session.js';

const MAX_OUTPUT_CHARS = 4000;

type Ended = Extract<CallEnding, { text: string }>;

const returned = (text: string, output: unknown): Ended => ({
  kind: 'returned',
  text,
  report: { output, changed: [], conflicts: [] },
});

/** Runs the CLI on the task, from where the run's steps stand. Throws `Suspended` or a `Refusal`. */
export async function runSession(session: Session, makeCall: MakeCall): Promise<Ended> {
  const { services, options, dialect, workspace } = session;
  const program = await findProgram(services.config, options.cli, dialect);
  const calls = new Calls(session);
  await finishOpenSteps(session, calls, makeCall);
  await warnOfLimits(session);

  const briefing = await briefingOf(session);
  const conversation = new Conversation(session, calls, briefing.told);
  const gateway = createGateway(session, conversation, calls);
  const sandbox = await workspace.sandbox([program.mount]);
  const finished = await runProgram(session, sandbox, {
    path: program.path,
    input: briefing.text,
    accept: (connection) => gateway.emit('connection', connection),
  });
  const cutShortBy: unknown = session.signal.aborted && session.signal.reason;
  session.end(new Refusal('invalid_request', 'The CLI has ended.'));
  await conversation.settled();

  if (cutShortBy instanceof Paused)
    return returned('The session was paused. The next takes up from here.', UNFINISHED);
  if (cutShortBy) throw cutShortBy as Error;
  await conversation.checkpoint(new Map());
  // Only after a failure, so that a CLI that works is not started twice.
  if (finished.code !== 0 && finished.notes.length === 0)
    await requireRunnable(sandbox, program.path, options.cli, dialect);
  const { answer } = conversation;
  if (finished.code !== 0 || answer === undefined)
    return { kind: 'failed', text: session.redact(`${dialect.title} failed: ${describe(finished)}`) };
  return (await session.change(hasUnreadMessage)) ? returned(answer, UNFINISHED) : returned(answer, answer);
}

function warnOfLimits(session: Session): Promise<void> {
  const { claim, key } = session.step;
  if (claim.epoch > 1 || key !== 'session 1') return Promise.resolve();
  const { title, caveats } = session.dialect;
  const message =
    `${title} runs its own loop. After a crash, a long wait or a replay it starts again from the last snapshot, with a ` +
    `shortened record of its steps in place of its conversation. Status, recalled notes and stuck detection do not apply.${caveats}`;
  return session.change((change) =>
    Promise.resolve(change.emit('warning', { step: claim.step, code: 'cli_limits', message })),
  );
}

/** Until it exits, or the session ends. Its time is not limited, as a command's is: the budget does that. */
async function runProgram(
  session: Session,
  sandbox: Sandbox,
  { path, input, accept }: { path: string; input: string; accept: (connection: Duplex) => void },
): Promise<Finished> {
  const { definition, environment } = session.step;
  const home = `${sandbox.enclosure.inside.scratch}/cli-${session.id}`;
  const listener = await sandbox.listen(accept);
  try {
    const { args, env, files } = session.dialect.launch({
      url: `http://127.0.0.1:${listener.port}`,
      home,
      model: definition.model,
      ownTools: ownToolsOf(session),
      commandTimeoutMs: durationMs(environment.limits.time),
    });
    // From within, as the host follows no path that code can write.
    for (const [name, content] of Object.entries(files))
      await execute(sandbox, {
        argv: ['sh', '-c', 'mkdir -p "$0/tmp" && cat > "$0/$1"', home, name],
        input: content,
      });

    session.signal.throwIfAborted();
    const process = sandbox.spawn({ argv: [path, ...args], env, hasInput: true });
    session.signal.addEventListener('abort', () => process.kill());
    process.stream.end(input.toWellFormed());
    const output = new Output(2 ** 16);
    for await (const chunk of process.stream) output.add(chunk as Buffer);
    const [exit, text] = [await process.exited, session.redact(output.take(session.redact))];
    return { code: exit.code, output: cutMiddle(text, MAX_OUTPUT_CHARS), notes: explain(sandbox, exit, '') };
  } finally {
    listener.close();
  }
}
