import {
  ConfigurableModuleBuilder,
  Inject,
  Injectable,
  type MiddlewareConsumer,
  Module,
  type NestModule,
  RequestMethod,
} from '@nestjs/common';
import { DiscoveryModule, DiscoveryService, ModuleRef } from '@nestjs/core';
import { type App, type AppOptions, createApp } from '../app/app.js';
import { type ClientOptions, Perdure } from '../client/index.js';
import { addMarkedTools } from './tools.js';

export { Perdure } from '../client/index.js';
export { AgentTool, type AgentToolOptions } from './tools.js';

/** Where the service is, and what this application offers it. */
export interface PerdureOptions extends AppOptions, Omit<ClientOptions, 'key'> {
  /** An API key, for the client. */
  key: string | undefined;
  /** The route on which the service reaches the agents and tools. Default: `perdure`. */
  path?: string;
}

const { ConfigurableModuleClass, MODULE_OPTIONS_TOKEN: OPTIONS } =
  new ConfigurableModuleBuilder<PerdureOptions>()
    .setClassMethodName('forRoot')
    .setExtras({}, (definition) => ({ ...definition, global: true }))
    .build();

/**
 * The application's agents and tools, as one app.
 * @example const service = await startTestService({ app: moduleRef.get(PerdureApp) });
 */
@Injectable()
export class PerdureApp implements Pick<App, 'answer'> {
  #app: App | undefined;

  constructor(
    @Inject(OPTIONS) private readonly options: PerdureOptions,
    private readonly discovery: DiscoveryService,
    private readonly modules: ModuleRef,
  ) {}

  /** It is made at its first use, when every provider exists. Throws if an agent or a tool is not valid. */
  get app(): App {
    const { agents, tools = {}, secret } = this.options;
    return (this.#app ??= createApp({
      agents,
      secret,
      tools: addMarkedTools(tools, this.discovery, this.modules),
    }));
  }

  readonly answer: App['answer'] = (request, signal) => this.app.answer(request, signal);
}

function clientFor({ key, url, fetch }: PerdureOptions): Perdure {
  if (!key) throw new Error('PerdureModule: `key` is not set. It needs an API key of the service.');
  return new Perdure({ key, url, fetch });
}

/**
 * Provides the client `Perdure` to every module, and serves the application's agents and tools to the service.
 * `forRootAsync` takes `imports`, `inject` and `useFactory`.
 * @example PerdureModule.forRoot({ key: process.env.PERDURE_API_KEY, secret: process.env.APP_SECRET, agents })
 */
@Module({
  imports: [DiscoveryModule],
  providers: [PerdureApp, { provide: Perdure, inject: [OPTIONS], useFactory: clientFor }],
  exports: [Perdure, PerdureApp],
})
export class PerdureModule extends ConfigurableModuleClass implements NestModule {
  constructor(
    @Inject(OPTIONS) private readonly options: PerdureOptions,
    private readonly own: PerdureApp,
  ) {
    super();
  }

  /** Middleware gets the body unread on Express and on Fastify, and is outside the guards that expect a user. */
  configure(consumer: MiddlewareConsumer): void {
    const { path = 'perdure' } = this.options;
    consumer.apply(this.own.app.listener).forRoutes({ path, method: RequestMethod.POST });
  }
}
