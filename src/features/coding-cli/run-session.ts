import { realpath } from 'node:fs/promises';
import { basename, sep } from 'node:path';
import type { Duplex } from 'node:stream';
import which from 'which';
import type { Mount } from '../../domain/environment.js';
import { Refusal } from '../../domain/refusal.js';
import { durationMs } from '../../domain/scalars.js';
import { cutMiddle } from '../../domain/text.js';
import { type Config, type ExecutorResult, hasUnreadMessage } from '../../kernel/index.js';
import { type Finished, Output, describe, execute, explain } from '../../platform/sandbox/execute.js';
import type { Sandbox } from '../../platform/sandbox/sandbox.js';
import { Calls } from './calls.js';
import { Conversation, Paused, ownToolsOf } from './conversation.js';
import type { Dialect } from './dialect.js';
import { createGateway } from './gateway.js';
import { briefingOf, finishOpenSteps } from './resume.js';
import type { Session } from './session.js';
import { type CliName, UNFINISHED, cliPrograms } from './settings.js';

const INSIDE = '/mnt/perdure-cli';
const VERSION_TIMEOUT_S = 30;
const MAX_CAUSE_CHARS = 1000;

export { Session } from './session.js';

const MAX_OUTPUT_CHARS = 4000;

const returned = (text: string, output: unknown): ExecutorResult => ({
  kind: 'returned',
  text,
  report: { output, changed: [], conflicts: [] },
});

/** Runs the CLI on the task, from where the run's steps stand. Throws `Suspended` or a `Refusal`. */
export async function runSession(session: Session): Promise<ExecutorResult> {
  const { step, options, dialect, workspace } = session;
  const program = await findProgram(step.config, options.cli, dialect);
  const calls = new Calls(session);
  await finishOpenSteps(session, calls);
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
  // This is checked only after a failure, so that a working CLI is not started twice.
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

/** Runs the CLI until it exits or the session ends. Only the budget limits its time. */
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
    // The files are written inside the sandbox, since the host never follows a path that code can write.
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
    const exit = await process.exited;
    const text = session.redact(output.take(session.redact));
    return { code: exit.code, output: cutMiddle(text, MAX_OUTPUT_CHARS), notes: explain(sandbox, exit, '') };
  } finally {
    listener.close();
  }
}

/** This worker's copy of a CLI, and how the sandbox is to see it. Throws a `Refusal`. */
async function findProgram(
  config: Config,
  name: CliName,
  dialect: Dialect,
): Promise<{ path: string; mount: Mount }> {
  const { title, npmPackage } = dialect;
  const stated = cliPrograms.of(config).get(name);
  const found = await which(stated ?? name, { path: config.secrets.env.PATH ?? '', nothrow: true });
  if (!found) {
    const where = stated ? `there is no program at ${stated}` : `"${name}" is not on PATH`;
    const cure =
      process.platform === 'linux'
        ? `Run "npm install -g ${npmPackage}" on each worker, or set coding_clis.${name}.`
        : howToGetLinuxBinary(name, dialect);
    throw new Refusal('invalid_request', `${title} cannot start: ${where}. ${cure}`);
  }
  const real = await realpath(found);
  // An npm install may keep the binary in a second package of the same scope, so the whole scope is mounted.
  const scope = `node_modules/${npmPackage.split('/')[0]}`;
  const at = real.replaceAll(sep, '/').indexOf(`/${scope}/`);
  if (at < 0) {
    const path = `${INSIDE}/${basename(real)}`;
    return { path, mount: { host: real, at: path, writable: false } };
  }
  const end = at + 1 + scope.length;
  return {
    path: INSIDE + real.slice(at).replaceAll(sep, '/'),
    mount: { host: real.slice(0, end), at: `${INSIDE}/${scope}`, writable: false },
  };
}

/**
 * Throws a `Refusal` if the program cannot even print its version in the sandbox. It is the worker's copy,
 * so it may be built for macOS or Windows, or need a Node.js or a C library that a container's image lacks.
 */
async function requireRunnable(
  sandbox: Sandbox,
  path: string,
  name: CliName,
  dialect: Dialect,
): Promise<void> {
  const tried = await execute(sandbox, { argv: [path, '--version'], timeoutS: VERSION_TIMEOUT_S });
  // A note means that one of the sandbox's limits stopped it, which another binary would not cure.
  if (tried.code === 0 || tried.notes.length > 0) return;
  throw new Refusal(
    'invalid_request',
    `${dialect.title} cannot start: this worker's copy does not run in the sandbox, which is Linux on every system. ` +
      `${howToGetLinuxBinary(name, dialect)} It said: ${cutMiddle(describe(tried), MAX_CAUSE_CHARS)}`,
  );
}

function howToGetLinuxBinary(name: CliName, dialect: Dialect): string {
  return (
    `Run "npm install --prefix DIR --os=linux --libc=glibc --ignore-scripts ${dialect.npmPackage}", ` +
    `and set coding_clis.${name} to DIR/node_modules/${dialect.linuxBinary(process.arch)}.`
  );
}
