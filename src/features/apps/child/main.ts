// The process in which the service runs users' tools and apps, so that no fault of theirs can take it down.
import { AsyncLocalStorage } from 'node:async_hooks';
import { Session } from 'node:inspector';
import { createRequire } from 'node:module';
import { isAbsolute, join, sep } from 'node:path';
import { setImmediate, setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import type { Answer } from '../../../domain/app-protocol.js';
import { messageOf } from '../../../domain/text.js';
import type { Tool } from '../../../domain/tool.js';
import { ProxySettings } from '../../../platform/net/proxy-settings.js';
import { PACKAGE_DIR } from '../../../platform/service/process.js';
import { answerFor, replyToError } from '../../../sdk/app/answer.js';
import { describeTool } from '../../../sdk/app/describe.js';
import { importExport } from '../../shared/import-module.js';
import type { FromChild, Source, ToChild } from './messages.js';

/** One module that is slow to load must not hold up the calls of the others for long. */
const PRELOAD_MS = 5000;

const sendToService = process.send?.bind(process);
const send = (message: FromChild) => void sendToService?.(message, () => undefined);
const exit = process.exit.bind(process);

const answers = new Map<string, Promise<Answer>>();
const aborts = new Map<number, AbortController>();
/** Holds the way to fail the request whose code is running. */
const currentRequest = new AsyncLocalStorage<(error: Error) => void>();

// Libraries take `process.send` as a sign of a process manager, and would write to the channel.
process.send = undefined;
process.exit = (code) => {
  throw new Error(`process.exit(${code ?? ''}) was called`);
};
process.title = 'perdure tools';
process.on('disconnect', () => exit());
// A supervisor may signal every process of the service, which still needs this one while it drains.
process.on('SIGTERM', () => undefined);
process.on('unhandledRejection', (error) => report('unhandled rejection in a tool', error));
process.on('uncaughtException', (error) => {
  report('uncaught error in a tool', error);
  send({ isSpoilt: true });
  currentRequest.getStore()?.(error);
});
process.on('message', (message: ToChild) => {
  if (message.kind === 'abort') aborts.get(message.id)?.abort();
  else void (message.kind === 'ping' ? answerPing(message) : answerRequest(message));
});

const proxied = new ProxySettings().isSet
  ? import('../../../platform/net/dispatcher.js').then(({ proxyGlobalFetch }) => proxyGlobalFetch())
  : undefined;

/** The service logs it, since only the service knows what to redact. */
function report(what: string, error: unknown): void {
  send({ problem: { what, cause: (error instanceof Error && error.stack) || messageOf(error) } });
}

async function answerPing({ id, preload }: ToChild & { kind: 'ping' }): Promise<void> {
  if (preload) await Promise.race([Promise.allSettled(preload.map(load)), sleep(PRELOAD_MS)]);
  // The request that came just before has then begun, and blocks the loop if it is going to.
  await setImmediate();
  send({ id });
}

async function answerRequest({ id, source, request }: ToChild & { kind: 'request' }): Promise<void> {
  const controller = new AbortController();
  aborts.set(id, controller);
  const state = { isLoaded: false };
  const work = async () => {
    const answer = await load(source);
    controller.signal.throwIfAborted();
    state.isLoaded = true;
    return answer(request, controller.signal);
  };
  const outcome = await new Promise((resolve, reject) => {
    currentRequest.run(reject, work).then(resolve, reject);
  }).then(
    (reply): FromChild => ({ reply }),
    (error: unknown): FromChild => {
      controller.abort();
      return state.isLoaded && request.type === 'call'
        ? { reply: replyToError(error) }
        : { fault: messageOf(error), isSpoilt: true };
    },
  );
  aborts.delete(id);
  send({ id, ...outcome, files: request.type === 'describe' ? loadedFiles() : undefined });
}

function load(source: Source): Promise<Answer> {
  const key = JSON.stringify(source);
  const loading = answers.get(key) ?? importAnswer(source);
  answers.set(key, loading);
  return loading;
}

async function importAnswer({ file, export: exportName, tool }: Source): Promise<Answer> {
  await proxied;
  const exported = await importExport(file, exportName, { moduleCache: true });
  if (tool === undefined) {
    const { answer } = (exported ?? {}) as { answer?: unknown };
    if (typeof answer === 'function') return answer as Answer;
    throw new Error(`its export "${exportName}" is not an app; write \`export default createApp({…})\``);
  }
  try {
    describeTool(exported);
  } catch (cause) {
    throw new Error(`its tool is not valid: ${messageOf(cause)}`, { cause });
  }
  return answerFor({}, { [tool]: exported as Tool<unknown> });
}

/** Only the engine knows all the scripts that have run, since Node keeps no public list of ES modules. */
function loadedFiles(): string[] {
  const files = Object.keys(createRequire(import.meta.url).cache);
  const session = new Session();
  session.connect();
  session.on('Debugger.scriptParsed', ({ params: { url } }) =>
    files.push(url.startsWith('file:') ? fileURLToPath(url) : url),
  );
  session.post('Debugger.enable');
  session.disconnect();
  const isOwn = (file: string) => file.startsWith(join(PACKAGE_DIR, 'dist', sep));
  return [...new Set(files)].filter(
    (file) => isAbsolute(file) && !isOwn(file) && !file.split(sep).includes('node_modules'),
  );
}
