import { randomUUID } from 'node:crypto';
import { mkdtemp, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { type Launch, type Launched, launchService } from '../cli/launch.js';
import { WaitReason } from '../domain/wait.js';
import { removeTree } from '../platform/workspace/disk.js';
import { type Decision, type NewSignal, Perdure, type Run, type Submission } from '../sdk/client/index.js';
import { ScriptedModel } from './scripted-model.js';

/** A program to put under `coding_clis`. It speaks as Claude Code or as Codex, and does what the model says. */
export const SCRIPTED_CODING_CLI = fileURLToPath(new URL('coding-cli.py', import.meta.url));

/** Nothing else is inherited, so no test can reach a real model or database by accident. */
const INHERITED = ['PATH', 'HOME', 'TMPDIR', 'XDG_CACHE_HOME', 'PERDURE_TEMPORAL_BIN'];

/** What `startTestService` runs with. */
export interface TestServiceOptions {
  /** The path of a config file, or a config whose paths are absolute. */
  config: string | object;
  /** For the secrets that its tools need. */
  env?: Record<string, string>;
  /** Uses the coding CLIs that are installed, and not the scripted one. */
  realClis?: boolean;
}

/**
 * Starts the real service in a temporary folder. Every model call goes to its `model`, at the config's prices.
 * @example const service = await startTestService({ config: 'perdure.yaml' });
 */
export async function startTestService({ config, env, realClis }: TestServiceOptions): Promise<TestService> {
  const dir = await mkdtemp(join(tmpdir(), 'perdure-test-'));
  const model = await ScriptedModel.start();
  try {
    const path = typeof config === 'string' ? resolve(config) : join(dir, 'perdure.yaml');
    if (typeof config !== 'string') await writeFile(path, JSON.stringify(config));
    const standIns = ['--stand-in-model', model.url];
    if (!realClis) standIns.push('--stand-in-cli', SCRIPTED_CODING_CLI);
    const launch: Launch = {
      cwd: dir,
      dataDir: join(dir, 'data'),
      args: ['--config', path, '--drain', '0', ...standIns],
      env: {
        ...Object.fromEntries(INHERITED.map((name) => [name, process.env[name]])),
        ...env,
        PERDURE_API_KEY: randomUUID(),
      },
    };
    return new TestService(model, launch, await launchService(launch));
  } catch (error) {
    await Promise.all([model.stop(), removeTree(dir)]);
    throw error;
  }
}

/**
 * A running service, with its client and its scripted model. Call `stop` when the test ends.
 * @example
 * service.model.script(say('Hello'));
 * const run = await service.run({ agent: 'default', input: 'Greet me' });
 */
export class TestService {
  readonly client: Perdure;
  readonly url: string;
  readonly key: string;

  constructor(
    readonly model: ScriptedModel,
    private readonly launch: Launch,
    private running: Launched,
  ) {
    this.url = running.url;
    this.key = launch.env.PERDURE_API_KEY ?? '';
    this.client = new Perdure(this);
  }

  /** Submits a task, and returns once it has ended or waits for something. */
  async run(submission: Submission): Promise<Run> {
    return this.settle(await this.client.submit(submission));
  }

  /** Decides the run's first pending approval, and waits in the same way. */
  async decide(run: Pick<Run, 'id'>, decision: Decision): Promise<Run> {
    const [approvalId] = (await this.client.run(run.id)).pending_approvals;
    if (!approvalId) throw new Error(`${run.id} waits for no approval.`);
    await this.client.decide(approvalId, decision);
    return this.settle(run);
  }

  /** Sends a signal that the run waits for. Returns once the run has taken it, and has ended or waits again. */
  async signal({ id }: Pick<Run, 'id'>, signal: NewSignal): Promise<Run> {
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
  async settle({ id }: Pick<Run, 'id'>, { through = [] }: { through?: WaitReason[] } = {}): Promise<Run> {
    const stopFor = WaitReason.options.filter((reason) => !through.includes(reason));
    const run = await this.client.wait(id, { stopFor });
    this.model.assertNoFault();
    return run;
  }

  /** Kills the service and starts it again, to see how a tool's effect holds up. */
  async crash(): Promise<void> {
    await this.running.stop('SIGKILL');
    const args = [...this.launch.args, '--port', new URL(this.url).port];
    this.running = await launchService({ ...this.launch, args });
  }

  /** Throws if the script has a fault or steps left. */
  async stop(): Promise<void> {
    await this.running.stop();
    await Promise.all([this.model.stop(), removeTree(this.launch.cwd ?? this.launch.dataDir)]);
    this.model.assertDone();
  }
}
