import { randomUUID } from 'node:crypto';
import { mkdtemp, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { StandIns } from '../app/config/stand-ins.js';
import { type Launch, type Launched, launchService } from '../cli/launch.js';
import { WaitReason } from '../domain/wait.js';
import { removeTree } from '../platform/workspace/disk.js';
import type { Agents, App } from '../sdk/app/app.js';
import { type Decision, type NewSignal, Perdure } from '../sdk/client/index.js';
import type {
  AgentName,
  AnyAgents,
  OutputOf,
  RunId,
  SubmissionTo,
  TypedRun,
  WithAgents,
} from '../sdk/client/typed.js';
import { ScriptedModel } from './scripted-model.js';
import { serveApp } from './served-app.js';

interface Known<Output> {
  id: RunId<Output>;
}

/** A program to put under `coding_clis`. It speaks as Claude Code or as Codex, and does what the model says. */
export const SCRIPTED_CODING_CLI = fileURLToPath(new URL('coding-cli.py', import.meta.url));

/** Nothing else is inherited, so no test can reach a real model or database by accident. */
const INHERITED = ['PATH', 'HOME', 'TMPDIR', 'XDG_CACHE_HOME', 'PERDURE_TEMPORAL_BIN'];

const APP_SECRET = 'PERDURE_TEST_APP_SECRET';

/** What `startTestService` runs with. */
export interface TestServiceOptions<Own extends Agents = AnyAgents['agents']> {
  /** The path of a config file, or a config whose paths are absolute. Default: an empty one. */
  config?: string | object;
  /** It runs in the test's own process, in place of the config's entry under `apps`, if that has one. */
  app?: Pick<App, 'answer'> & { agents?: Own };
  /** The entry that `app` stands for, if the config has several. */
  appName?: string;
  /** For the secrets that its tools need. */
  env?: Record<string, string>;
  /** Uses the coding CLIs that are installed, and not the scripted one. */
  realClis?: boolean;
}

/**
 * Starts the real service in a temporary folder. Every model call goes to its `model`, at the config's prices.
 * @example const service = await startTestService({ config: 'perdure.yaml', app });
 */
export async function startTestService<Own extends Agents = AnyAgents['agents']>(
  options: TestServiceOptions<Own>,
): Promise<TestService<{ readonly agents: Own }>> {
  const { config = {}, env, realClis } = options;
  const dir = await mkdtemp(join(tmpdir(), 'perdure-test-'));
  const model = await ScriptedModel.start();
  const app = options.app && (await serveApp(options.app));
  const cleanUp = async () => {
    app?.stop();
    await Promise.all([model.stop(), removeTree(dir)]);
  };
  try {
    const path = typeof config === 'string' ? resolve(config) : join(dir, 'perdure.yaml');
    if (typeof config !== 'string') await writeFile(path, JSON.stringify(config));
    const standIns: StandIns = {
      modelUrl: model.url,
      codingCli: realClis ? undefined : SCRIPTED_CODING_CLI,
      app: app && { url: app.url, secretVariable: APP_SECRET, name: options.appName },
    };
    const launch: Launch = {
      cwd: dir,
      dataDir: join(dir, 'data'),
      args: ['--config', path, '--drain', '0', '--stand-ins', JSON.stringify(standIns)],
      env: {
        ...Object.fromEntries(INHERITED.map((name) => [name, process.env[name]])),
        ...env,
        PERDURE_API_KEY: randomUUID(),
        [APP_SECRET]: app?.secret,
      },
    };
    const running = await launchService(launch);
    const service = new TestService<{ readonly agents: Own }>(model, launch, running, cleanUp);
    // A service starts without an app that is at fault, which in a test would only show as a missing agent.
    const system = await service.client.request<{ config: { error: string | null } }>('GET', '/v1/system');
    if (system.config.error === null) return service;
    await running.stop();
    throw new Error(system.config.error);
  } catch (error) {
    await cleanUp();
    throw error;
  }
}

/**
 * A running service, with its client and its scripted model. Call `stop` when the test ends.
 * @example
 * service.model.script(say('Hello'));
 * const run = await service.run({ agent: 'default', input: 'Greet me' });
 */
export class TestService<Own extends WithAgents = AnyAgents> {
  readonly client: Perdure<Own>;
  readonly url: string;
  readonly key: string;
  readonly #approvers = new Map<string, Perdure>();
  /** Whether what the test last waited for ended as a completed run, or it has waited for nothing. */
  #isOnCourse = true;

  constructor(
    readonly model: ScriptedModel,
    private readonly launch: Launch,
    private running: Launched,
    private readonly cleanUp: () => Promise<void>,
  ) {
    this.url = running.url;
    this.key = launch.env.PERDURE_API_KEY ?? '';
    this.client = new Perdure(this);
  }

  /** Submits a task, and returns once it has ended or waits for something. */
  async run<Name extends AgentName<Own>>(
    submission: SubmissionTo<Own, Name>,
  ): Promise<TypedRun<OutputOf<Own, Name>>> {
    this.#isOnCourse = false;
    return this.settle(await this.client.submit(submission));
  }

  /** Decides the run's first pending approval, and waits in the same way. `as` names the key that decides. */
  async decide<Output>(
    run: Known<Output>,
    decision: Decision,
    { as }: { as?: string } = {},
  ): Promise<TypedRun<Output>> {
    this.#isOnCourse = false;
    const [approvalId] = (await this.client.run(run.id)).pending_approvals;
    if (!approvalId) throw new Error(`${run.id} waits for no approval.`);
    await (as === undefined ? this.client : await this.#approver(as)).decide(approvalId, decision);
    return this.settle(run);
  }

  async #approver(name: string): Promise<Perdure> {
    const known = this.#approvers.get(name);
    if (known) return known;
    const body = { name, roles: ['approve', 'read'] };
    const { key } = await this.client.request<{ key: string }>('POST', '/v1/keys', { body });
    const client = new Perdure({ url: this.url, key });
    this.#approvers.set(name, client);
    return client;
  }

  /** Sends a signal that the run waits for. Returns once the run has taken it, and has ended or waits again. */
  async signal<Output>({ id }: Known<Output>, signal: NewSignal): Promise<TypedRun<Output>> {
    const { waits, last_event_id } = await this.client.run(id);
    const waiting = waits.filter(({ kind }) => kind === 'signal');
    if (waiting.length === 0 || (await this.client.signal(signal)).woken === 0) {
      const wanted = waiting.map(({ detail }) => detail).join(', and ') || 'no signal';
      throw new Error(`${id} waits for ${wanted}.`);
    }
    for await (const { type } of this.client.events(id, { after: last_event_id }))
      if (type === 'tool.completed' || type.startsWith('run.')) break;
    return this.settle({ id });
  }

  /**
   * Returns once the run has ended or waits for anything but what `through` names, such as `time` for a short sleep.
   * Throws what the script found wrong on the way.
   */
  async settle<Output>(
    { id }: Known<Output>,
    { through = [] }: { through?: WaitReason[] } = {},
  ): Promise<TypedRun<Output>> {
    this.#isOnCourse = false;
    const stopFor = WaitReason.options.filter((reason) => !through.includes(reason));
    const run = await this.client.wait(id, { stopFor });
    this.model.assertNoFault();
    this.#isOnCourse = run.status === 'completed';
    return run;
  }

  /** Kills the service and starts it again, to see how a tool's effect holds up. */
  async crash(): Promise<void> {
    await this.running.stop('SIGKILL');
    const args = [...this.launch.args, '--port', new URL(this.url).port];
    this.running = await launchService({ ...this.launch, args });
  }

  /**
   * Throws if the script has a fault, or has steps left though the last run has completed. After any other end, steps
   * are left because the test has failed, and an error from here would take the place of the test's own.
   */
  async stop(): Promise<void> {
    await this.running.stop();
    await this.cleanUp();
    if (this.#isOnCourse) this.model.assertDone();
    else this.model.assertNoFault();
  }
}
