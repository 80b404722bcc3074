import { once } from 'node:events';
import type { AddressInfo } from 'node:net';
import { resolve } from 'node:path';
import { setFlagsFromString } from 'node:v8';
import { NestFactory } from '@nestjs/core';
import type { NestFastifyApplication } from '@nestjs/platform-fastify';
import { DEFAULT_POOL } from '../domain/control.js';
import { messageOf } from '../domain/text.js';
import { closeHttp, configureHttp, createAdapter } from '../http/server.js';
import { Vault, digest, issueToken } from '../kernel/index.js';
import { proxyGlobalFetch } from '../platform/net/dispatcher.js';
import { describeProxy } from '../platform/net/proxy-settings.js';
import { type Log, createLogger } from '../platform/service/log.js';
import { type ProcessRole, ThisProcess } from '../platform/service/process.js';
import { Teardown } from '../platform/service/teardown.js';
import { Store } from '../platform/store/store.js';
import { TemporalAccess } from '../platform/temporal/link.js';
import { announce, signInLink, urlOf } from './address.js';
import { banner } from './banner.js';
import { loadConfig } from './config/load.js';
import { modelWarnings } from './config/model-warnings.js';
import type { StandIns } from './config/stand-ins.js';
import { WatchedConfig } from './config/watched.js';
import { adminKeyOf, claimDataFolder } from './data-folder.js';
import { readEnv } from './env.js';
import { FEATURES } from './features.js';
import { serviceModule } from './modules.js';
import { SandboxProbe } from './system.controller.js';
import { embedTemporal } from './temporal/embedded.js';
import { Runner } from './temporal/runner.js';

const SIGNALLED = Symbol('signalled');

export interface ServeOptions {
  config?: string;
  data: string;
  model?: string;
  host: string;
  port: number;
  role: ProcessRole;
  pool?: string[];
  drain: number;
  temporalUi?: number;
  // For the commands and the tests that start a service of their own.
  withParent?: boolean;
  standIns?: StandIns;
}

/** Returns once the service has stopped on a signal. */
export async function serve(options: ServeOptions, env: NodeJS.ProcessEnv): Promise<void> {
  // On a large machine V8 lets a heap grow to four times what is alive, and keeps the memory when it is idle.
  setFlagsFromString('--heap-growing-percent=50');
  const { log, redaction } = createLogger(env);
  const proxy = describeProxy(env);
  if (proxy) log.info({ proxy }, 'using a proxy');
  // Users' own code and libraries call the global `fetch`.
  proxyGlobalFetch();
  const stop = new AbortController();
  stopOnSignals(stop, log);
  if (options.withParent || env.npm_lifecycle_event === 'start') stopWithParent(stop);
  // A user's middleware that leaves a promise to reject must not take every other run with it.
  process.on('unhandledRejection', (error) => log.error({ err: error }, 'unhandled rejection'));

  const teardown = new Teardown(log);
  try {
    await start(options, env, { log, redaction, stop, teardown });
    if (!stop.signal.aborted) await once(stop.signal, 'abort');
    throw stop.signal.reason;
  } catch (error) {
    if (stop.signal.reason !== SIGNALLED) throw error;
  } finally {
    stop.abort();
    await teardown.run();
  }
}

async function start(
  options: ServeOptions,
  env: NodeJS.ProcessEnv,
  {
    log,
    redaction,
    stop,
    teardown,
  }: ReturnType<typeof createLogger> & { stop: AbortController; teardown: Teardown },
): Promise<void> {
  const { role, host } = options;
  const hasWorker = role !== 'api';
  if (role !== 'all') requireSharedServices(role, env);
  if (options.pool && !(hasWorker && env.TEMPORAL_ADDRESS))
    throw new Error(
      '--pool is for a worker on an outside Temporal server. With the embedded one, this process runs every agent.',
    );
  const pools = hasWorker ? [...new Set(options.pool ?? [DEFAULT_POOL])] : [];
  const load = async () => {
    const config = await loadConfig({
      path: options.config,
      model: options.model,
      dataDir: resolve(options.data),
      env: readEnv(),
      needsCredentials: hasWorker,
      servesApi: options.role !== 'worker',
      pools: env.TEMPORAL_ADDRESS ? pools : undefined,
      log,
      standIns: options.standIns,
    });
    for (const warning of modelWarnings(config)) log.warn(warning);
    return config;
  };
  const live = new WatchedConfig(await load(), load, log);
  live.watch();
  teardown.defer(() => live.stop());

  const { dir, release } = await claimDataFolder(options.data);
  teardown.defer(release);
  const key = await adminKeyOf(dir, env);
  const root = serviceModule({
    live,
    log,
    teardown,
    process: { role, dataDir: dir, env, stopping: stop.signal },
  });
  const app = await NestFactory.create<NestFastifyApplication>(root, createAdapter(log), {
    logger: false,
    bodyParser: false,
    abortOnError: false,
  });
  // The API is first up and last down: it needs only the store, and a run that it accepts is not lost.
  teardown.defer(() => closeHttp(app));
  // The store has opened by now. Had it refused a newer version's data, Temporal's must not be touched either.
  const embedded = env.TEMPORAL_ADDRESS
    ? undefined
    : await embedTemporal({ env, dataDir: dir, uiPort: options.temporalUi, log }, teardown);
  const [store, vault] = [app.get(Store), app.get(Vault)];
  redaction.redact = (text) => live.current.secrets.redact(vault.redactOpened(text));
  // A reload may change the agents and skills, so every open stream of changes is told to read again.
  live.onReload = () => store.wakeups.wakeAll();
  await checkBlobs(store, log, role !== 'all' && !env.PERDURE_BLOB_URL && !env.PERDURE_BLOB_DIR);
  for (const feature of FEATURES) feature.serve?.(app);
  configureHttp(app, key.value);
  await app.listen(options.port, host).catch((error: unknown) => {
    throw new Error(
      `Cannot serve on ${host}:${options.port}: ${messageOf(error)}. Try another --port or --host.`,
      { cause: error },
    );
  });
  const { port } = app.getHttpServer().address() as AddressInfo;
  const url = urlOf(host, port);
  if (role !== 'worker') app.get(ThisProcess).url = url;
  log.info({ role, host, port }, 'listening');

  // Not awaited: it may have an image to pull, and runs that use no sandbox need not wait for that.
  if (hasWorker) void app.get(SandboxProbe).run();
  await app.get(Runner).start({ pools, drainMs: options.drain * 1000, embedded }, teardown, stop);
  // The output of a split role goes to a log collector, which is no place for a way in.
  const link =
    role === 'all' && !options.withParent
      ? await issueToken(store.db, 'link', digest(key.value)).catch(() => undefined)
      : undefined;
  if (role !== 'worker') teardown.defer(await announce(dir, url));
  log.info({ temporal: app.get(TemporalAccess).target?.connection.address }, 'ready');
  if (role !== 'worker')
    console.log(banner({ url, link: link && signInLink(url, link.token), config: live.current, key }));
}

function requireSharedServices(role: string, env: NodeJS.ProcessEnv): void {
  const missing = ['DATABASE_URL', 'TEMPORAL_ADDRESS', 'PERDURE_API_KEY'].filter((name) => !env[name]);
  if (missing.length > 0)
    throw new Error(
      `--role ${role} shares its state with other processes, so it needs ${missing.join(', ')}.`,
    );
}

function stopOnSignals(stop: AbortController, log: Log): void {
  let firstAt: number | undefined;
  const onSignal = (signal: NodeJS.Signals) => {
    // npm passes on the Ctrl-C that the terminal has already sent us, which is not a second one.
    if (firstAt !== undefined && Date.now() - firstAt > 1000) process.exit(1);
    if (firstAt !== undefined) return;
    firstAt = Date.now();
    log.info({ signal }, 'draining; signal again to stop at once');
    stop.abort(SIGNALLED);
  };
  process.on('SIGTERM', onSignal).on('SIGINT', onSignal);
}

/** npm passes SIGTERM to the shell that runs its script, and some shells die without passing it on. */
function stopWithParent(stop: AbortController): void {
  const parent = process.ppid;
  setInterval(() => process.ppid !== parent && stop.abort(SIGNALLED), 250).unref();
}

/** Only warns: runs that have no files work without the blobs, and an outage of theirs will pass. */
async function checkBlobs(store: Store, log: Log, isUnshared: boolean): Promise<void> {
  if (isUnshared)
    log.warn(
      'Other processes cannot read this one’s files. Set PERDURE_BLOB_URL, or runs with files will fail.',
    );
  try {
    if (!(await store.ownsBlobs()))
      log.warn(
        `${store.blobs.objects.where} belongs to another database, so unused blobs will not be collected.`,
      );
  } catch (error) {
    log.warn(messageOf(error));
  }
}
