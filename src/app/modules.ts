// The Nest modules of a process: the platform, the kernel, one for each feature, and a root for each role.
import 'reflect-metadata';
import { join, resolve } from 'node:path';
import {
  type Abstract,
  type DynamicModule,
  type FactoryProvider,
  type INestApplicationContext,
  Inject,
  Module,
  type Provider as NestProvider,
  type OnModuleInit,
} from '@nestjs/common';
import { ModuleRef, NestFactory } from '@nestjs/core';
import { RunActivities } from '../../activities/index.js';
import type { Feature, WorkerPlugin } from '../features/shared/feature.js';
import { KERNEL_CONTROLLERS } from '../http/server.js';
import { HeldRequests } from '../http/shared/streams.js';
import {
  Admission,
  BulkCancels,
  BulkDecisions,
  BulkReplays,
  Decisions,
  DeltaWriter,
  Finalizer,
  Freezer,
  LiveConfig,
  ModelSteps,
  Pauses,
  Rehearsals,
  Replays,
  Steering,
  Submissions,
  ToolSteps,
  Vault,
} from '../kernel/index.js';
import { Sandboxes } from '../platform/sandbox/sandboxes.js';
import { Keyring, keyringOf } from '../platform/secrets/keyring.js';
import { Log } from '../platform/service/log.js';
import { ThisProcess } from '../platform/service/process.js';
import type { Teardown } from '../platform/service/teardown.js';
import type { Objects } from '../platform/store/objects/objects.js';
import { Store, databaseOf, objectsOf } from '../platform/store/store.js';
import { TemporalAccess } from '../platform/temporal/link.js';
import { Workspaces } from '../platform/workspace/workspaces.js';
import type { LoadedConfig } from './config/config.js';
import { WatchedConfig } from './config/watched.js';
import { FEATURES, PLUGINS } from './features.js';
import { HealthController } from './health.controller.js';
import { SchemaController } from './schema.controller.js';
import { SandboxProbe, SystemController } from './system.controller.js';
import { Adoption, Reconciler } from './temporal/lost-workflows.js';
import { Outbox } from './temporal/outbox.js';
import { Pacer } from './temporal/pacer.js';
import { Runner } from './temporal/runner.js';

/** What a process has before Nest wires anything. */
export interface Givens {
  live: { readonly current: LoadedConfig };
  process: ThisProcess;
  log: Log;
  /** Closes what the platform opens, however far the start got. */
  teardown: Pick<Teardown, 'defer'>;
  /** Where the blobs are kept, if not where the environment says. */
  objects?: Objects;
}

/** Provides a class that knows nothing of Nest. `inject` has a token for each parameter of its constructor. */
function plain<Args extends unknown[]>(
  type: new (...args: Args) => object,
  ...inject: { [At in keyof Args]: Abstract<Args[At]> | typeof PLUGINS }
): FactoryProvider {
  return { provide: type, inject, useFactory: (...args: Args) => new type(...args) };
}

function moduleOf(providers: NestProvider[], more: Partial<DynamicModule>): DynamicModule {
  return { module: class PerdureModule {}, providers, exports: providers, ...more };
}

function platformModule({ live, process, log, teardown, objects }: Givens): DynamicModule {
  const { dataDir, env } = process;
  async function openStore(): Promise<Store> {
    const store = await Store.open(
      { ...databaseOf(dataDir, env), blobs: objects ?? (await objectsOf(dataDir, env)) },
      log,
    );
    teardown.defer(() => store.close());
    return store;
  }
  async function openWorkspaces({ blobs }: Store): Promise<Workspaces> {
    const { file, path } = live.current;
    const secretFiles = [resolve('.env'), path ?? [], env.PERDURE_BLOB_DIR ? blobs.objects.where : []].flat();
    const sandboxes = new Sandboxes(file.sandbox, { env, dataDir, secretFiles });
    const workspaces = new Workspaces({ blobs, sandboxes, cacheDir: join(dataDir, 'workspaces'), log });
    await workspaces.removeLeftovers();
    teardown.defer(() => workspaces.close());
    return workspaces;
  }
  const providers = [
    { provide: LiveConfig, useValue: live },
    { provide: ThisProcess, useValue: process },
    { provide: Log, useValue: log },
    { provide: Store, useFactory: openStore },
    { provide: Workspaces, inject: [Store], useFactory: openWorkspaces },
    { provide: Keyring, useFactory: () => keyringOf(dataDir, env) },
    TemporalAccess,
    HeldRequests,
  ];
  return moduleOf(providers, { global: true });
}

function kernelModule(): DynamicModule {
  const providers = [
    { provide: PLUGINS, useValue: [] },
    plain(Vault, Store, Keyring),
    plain(DeltaWriter, Store, Log),
    plain(Freezer, Store, LiveConfig, PLUGINS),
    plain(Submissions, Store, LiveConfig, Freezer),
    plain(Admission, Store, PLUGINS),
    plain(Steering, Store, LiveConfig, PLUGINS),
    plain(Finalizer, Store, LiveConfig, Workspaces, PLUGINS, Log),
    plain(Replays, Store, LiveConfig, Freezer, PLUGINS),
    plain(BulkReplays, Store, LiveConfig, Replays),
    plain(Pauses, Store, LiveConfig),
    plain(Decisions, Store, LiveConfig, Log),
    plain(BulkCancels, Store, Steering),
    plain(BulkDecisions, Store, Decisions),
    plain(ModelSteps, Store, LiveConfig, Vault, DeltaWriter, Admission, PLUGINS, Log),
    plain(ToolSteps, Store, LiveConfig, Vault, DeltaWriter, Workspaces, PLUGINS, Log),
    plain(Rehearsals, Store, LiveConfig, Vault, Freezer, Admission, ToolSteps, Finalizer),
  ];
  return moduleOf(providers, { global: true });
}

/** A feature can inject only the providers of the features that it `uses`. */
function featureModules(servesApi: boolean): DynamicModule[] {
  const modules = new Map<Feature, DynamicModule>();
  const build = (feature: Feature): DynamicModule => {
    const { uses = [], providers = [], controllers = [], probes = [], plugin } = feature;
    const built =
      modules.get(feature) ??
      moduleOf(plugin ? [...providers, plugin] : providers, {
        imports: uses.map(build),
        controllers: servesApi ? [...controllers, ...probes] : probes,
      });
    modules.set(feature, built);
    return built;
  };
  return FEATURES.map(build);
}

@Module({})
class RootModule implements OnModuleInit {
  constructor(
    private readonly providers: ModuleRef,
    @Inject(PLUGINS) private readonly plugins: WorkerPlugin[],
  ) {}

  onModuleInit(): void {
    for (const { plugin } of FEATURES)
      if (plugin) this.plugins.push(this.providers.get(plugin, { strict: false }));
  }
}

/** The kernel with its features. A worker has no routes but its probes. */
function coreModule(givens: Givens): DynamicModule {
  const servesApi = givens.process.role !== 'worker';
  return {
    module: RootModule,
    imports: [platformModule(givens), kernelModule(), ...featureModules(servesApi)],
    controllers: servesApi ? KERNEL_CONTROLLERS : [],
  };
}

/** The root of `perdure serve`, for the role that the process has. */
export function serviceModule(givens: Givens & { live: WatchedConfig }): DynamicModule {
  const core = coreModule(givens);
  const own =
    givens.process.role === 'worker'
      ? [HealthController]
      : [HealthController, SystemController, SchemaController];
  return {
    ...core,
    providers: [
      { provide: WatchedConfig, useValue: givens.live },
      RunActivities,
      SandboxProbe,
      Runner,
      Outbox,
      Pacer,
      Reconciler,
      Adoption,
    ],
    controllers: [...(core.controllers ?? []), ...own],
  };
}

/** The kernel and its features with no server, for code that drives runs without Temporal. */
export async function openContext(givens: Givens): Promise<INestApplicationContext> {
  const app = await NestFactory.createApplicationContext(coreModule(givens), {
    logger: false,
    abortOnError: false,
  });
  givens.teardown.defer(() => app.close());
  return app;
}
