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
import { type ClientOptions, Perdure, PerdureError } from '../client/index.js';
import { addMarkedTools } from './tools.js';

export { Perdure } from '../client/index.js';
export { AgentTool, type AgentToolOptions } from './tools.js';

/** Where the service is, and what this application offers it. */
export interface PerdureOptions extends AppOptions, Pick<ClientOptions, 'fetch'> {
  /** An API key, for the client. Default: the variable `PERDURE_API_KEY`. */
  key?: string;
  /** Default: the variable `PERDURE_URL`, or else `http://127.0.0.1:7860`. */
  url?: string;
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

/** An application that only offers tools, or one under test, needs no key. So the lack of one shows at the first request. */
function clientFor(options: PerdureOptions): Perdure {
  const { key = process.env.PERDURE_API_KEY, url = process.env.PERDURE_URL, fetch } = options;
  if (key) return new Perdure({ key, url, fetch });
  const message = 'PerdureModule has no API key. Give it `key`, or set PERDURE_API_KEY.';
  return new Perdure({
    key: '',
    url,
    fetch: () => Promise.reject(new PerdureError(401, 'unauthorized', message)),
  });
}

/**
 * Provides the client `Perdure` to every module, and serves the application's agents and tools to the service.
 * `forRootAsync` takes `imports`, `inject` and `useFactory`.
 * @example PerdureModule.forRoot({ agents, secret: process.env.APP_SECRET })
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
