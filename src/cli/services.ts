import { join, resolve } from 'node:path';
import type { Logger } from 'pino';
import type { LiveConfig } from '../config/live.js';
import { messageOf } from '../domain/text.js';
import { Memory } from '../memory/memory.js';
import { Remote } from '../remote/remote.js';
import { DeltaWriter } from '../runs/deltas.js';
import type { Foundation, Services } from '../runs/services.js';
import { Sandboxes } from '../sandbox/sandboxes.js';
import { settleFire } from '../schedules/fire.js';
import { Skills } from '../skills/skills.js';
import { databaseOf, objectsOf } from '../store/location.js';
import { Store } from '../store/store.js';
import { Telemetry } from '../telemetry/telemetry.js';
import { openTracer } from '../telemetry/tracer.js';
import { queueDeliveries } from '../webhooks/queue.js';
import { Workspaces } from '../workspace/workspaces.js';
import type { Teardown } from './teardown.js';
import { keyringOf } from '../tenants/keyring.js';
import { Vault } from '../tenants/vault.js';
import { VERSION } from './version.js';

export async function openServices(
  live: Pick<LiveConfig, 'current'>,
  { dataDir, env, log }: { dataDir: string; env: NodeJS.ProcessEnv; log: Logger },
  teardown: Pick<Teardown, 'defer'>,
): Promise<Services> {
  const config = live.current;
  const tracer = await openTracer(env, VERSION);
  teardown.defer(() => tracer?.close());
  const telemetry = new Telemetry(tracer, live, env);
  const blobs = await objectsOf(dataDir, env);
  const store = await Store.open({ ...databaseOf(dataDir, env), blobs }, log);
  store.onCommit((change) => telemetry.observe(change));
  teardown.defer(() => store.close());

  const secretFiles = [
    resolve('.env'),
    ...(config.path ? [config.path] : []),
    ...(env.PERDURE_BLOB_DIR ? [blobs.where] : []),
  ];
  const sandboxes = new Sandboxes(config.file.sandbox, { env, dataDir, secretFiles });
  const workspaces = new Workspaces({
    blobs: store.blobs,
    sandboxes,
    cacheDir: join(dataDir, 'workspaces'),
    log,
  });
  await workspaces.removeLeftovers();
  teardown.defer(() => workspaces.close());
  const foundation: Foundation = {
    get config() {
      return live.current;
    },
    store,
    log,
    workspaces,
    telemetry,
    remote: new Remote(live, log),
    vault: new Vault(store, keyringOf(dataDir, env)),
    deltas: new DeltaWriter(store, log),
  };
  teardown.defer(() => foundation.remote.close());
  store.beforeCommit(async (change) => {
    await queueDeliveries(change, live.current);
    await settleFire(change);
  });
  const memory = new Memory(foundation);
  teardown.defer(() => memory.close());
  return Object.assign(foundation, { skills: new Skills(foundation, dataDir), memory });
}

/** Says at start, and not at some run's first command, that code cannot be run. */
export async function probeSandbox({ config, workspaces, log }: Services): Promise<string | undefined> {
  const agents = [...config.file.agents.keys()].map((name) => config.freeze(name, {}).definition);
  const isNeeded = agents.some(
    ({ tools, environment }) =>
      environment.mode !== 'build-unsafe' && tools.some(({ workspace }) => workspace === 'runs_code'),
  );
  const problem = isNeeded ? await workspaces.probe() : undefined;
  if (problem) log.warn(`Tools that run code will be refused. ${problem}`);
  return problem;
}

/** Only warns: runs that have no files work without the blobs, and an outage of theirs will pass. */
export async function checkBlobs({ store, log }: Services, isUnshared: boolean): Promise<void> {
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
