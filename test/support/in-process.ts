import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pino } from 'pino';
import { stringify } from 'yaml';
import type { LoadedConfig } from '../../src/app/config/config.js';
import { type ConfigOptions, loadConfig } from '../../src/app/config/load.js';
import { openContext } from '../../src/app/modules.js';
import { Housekeeping } from '../../src/features/housekeeping/housekeeping.js';
import { Memory } from '../../src/features/memory/memory.js';
import { Schedules } from '../../src/features/schedules/manage.js';
import { Deliveries } from '../../src/features/webhooks/deliver.js';
import { Webhooks } from '../../src/features/webhooks/manage.js';
import { Decisions } from '../../src/kernel/approvals/decide.js';
import { ToolSteps } from '../../src/kernel/calls/tool-steps.js';
import { Finalizer } from '../../src/kernel/lifecycle/finalize.js';
import { Freezer } from '../../src/kernel/lifecycle/freeze.js';
import { Steering } from '../../src/kernel/lifecycle/steer.js';
import { Submissions } from '../../src/kernel/lifecycle/submit.js';
import { ModelSteps } from '../../src/kernel/model/model-steps.js';
import { Replays } from '../../src/kernel/replay/replay.js';
import { Vault } from '../../src/kernel/tenants/vault.js';
import type { Log } from '../../src/platform/service/log.js';
import { Store } from '../../src/platform/store/store.js';
import { type Database, createDatabase } from './databases.js';
import { scratchDir } from './hooks.js';

type Defer = (cleanup: () => unknown) => void;

export const silent = pino({ level: 'silent' });

export function load(defer: Defer, config: object | string | Buffer, options: Partial<ConfigOptions> = {}) {
  const dir = scratchDir(defer);
  const path = join(dir, 'perdure.yaml');
  const isText = typeof config === 'string' || Buffer.isBuffer(config);
  writeFileSync(path, isText ? config : stringify(config, { aliasDuplicateObjects: false }));
  return loadConfig({
    path,
    dataDir: dir,
    env: { MODEL_KEY: 'a-model-key' },
    needsCredentials: true,
    servesApi: true,
    ...options,
  }).then((loaded) => {
    defer(() => loaded.close());
    return loaded;
  });
}

/** The providers of a process with no Temporal, for tests that choose the order of attempts themselves. */
export async function wire(
  defer: Defer,
  live: { current: LoadedConfig },
  dataDir: string,
  env: NodeJS.ProcessEnv,
  log: Log = silent,
) {
  const process = { role: 'all' as const, dataDir, env, stopping: new AbortController().signal };
  const app = await openContext({ live, process, log, teardown: { defer } });
  return {
    live,
    log,
    get config() {
      return live.current;
    },
    get: app.get.bind(app),
    store: app.get(Store),
    vault: app.get(Vault),
    freezer: app.get(Freezer),
    submissions: app.get(Submissions),
    steering: app.get(Steering),
    modelSteps: app.get(ModelSteps),
    toolSteps: app.get(ToolSteps),
    decisions: app.get(Decisions),
    finalizer: app.get(Finalizer),
    replays: app.get(Replays),
    memory: app.get(Memory),
    housekeeping: app.get(Housekeeping),
    webhooks: app.get(Webhooks),
    deliveries: app.get(Deliveries),
    schedules: app.get(Schedules),
  };
}
export type Services = Awaited<ReturnType<typeof wire>>;

export async function openServices(defer: Defer, database: Database, config: object): Promise<Services> {
  const env = { PATH: process.env.PATH, DATABASE_URL: await createDatabase(database, defer) };
  return wire(defer, { current: await load(defer, config) }, scratchDir(defer), env);
}

/** For a step that is run without Temporal. Each attempt then takes over from any earlier one. */
export const isCurrent = () => Promise.resolve(true);
