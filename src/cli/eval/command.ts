import { mkdir } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { defaultConfigPath } from '../../app/config/file.js';
import { readConfigFile } from '../../app/config/schema.js';
import { knownNames } from '../../domain/text.js';
import { SandboxSettings } from '../../platform/sandbox/settings.js';
import { type AgentInfo, type Perdure, PerdureError, type Upload } from '../../sdk/client/index.js';
import { type Target, chooseAgent, withService } from '../connect.js';
import { EXIT } from '../options.js';
import { collectFolder } from '../project/collect.js';
import { withScratchWorkspaces } from '../scratch-workspaces.js';
import { note, printJson } from '../terminal/output.js';
import { type Grading, JUDGE_AGENT, JUDGE_INSTRUCTIONS } from './checks.js';
import { printReport, scoresOf, writeJunit } from './report.js';
import { type Task, readSuite } from './suite.js';
import { type Result, type Trial, runTrial } from './trial.js';

export interface EvalOptions extends Omit<Target, 'model'> {
  model?: string[];
  agent?: string;
  only?: string[];
  repeat?: number;
  rehearse?: boolean;
  concurrency: number;
  junit?: string;
  json?: boolean;
}

export async function evaluate(file: string, options: EvalOptions): Promise<void> {
  const suite = await readSuite(file);
  const names = suite.tasks.map(({ name }) => name);
  const unknown = options.only?.find((name) => !names.includes(name));
  if (unknown !== undefined) throw new Error(`--only: no task named "${unknown}" ${knownNames(names)}`);
  const tasks = suite.tasks
    .filter(({ name }) => options.only?.includes(name) ?? true)
    .map((task) => (options.rehearse ? { ...task, rehearse: true } : task));
  const models = [...new Set(options.model ?? suite.models)];
  const sandbox = await sandboxFor(tasks, options.config);
  const uploads = new Map<Task, Upload[]>();
  for (const task of tasks)
    if (task.workdir)
      uploads.set(task, (await collectFolder(resolve(dirname(file), task.workdir), options.data)).uploads);
  if (options.junit) await mkdir(dirname(options.junit), { recursive: true });

  await withService({ ...options, model: models[0], mayCreate: true }, async ({ client }) => {
    if (suite.judge && tasks.some(({ checks }) => checks.some(({ rubric }) => rubric)))
      await makeJudge(client, suite.judge);
    await warnOfUnknownTools(client, tasks);
    const trials: Trial[] = [];
    for (const task of tasks) {
      const agent = await chooseAgent(client, options.agent ?? task.agent);
      for (let attempt = 1; attempt <= (options.repeat ?? suite.repeat); attempt++)
        for (const model of models.length > 0 ? models : [undefined])
          trials.push({ task, agent, model, attempt, uploads: uploads.get(task) ?? [] });
    }
    let judgingUsd = 0;
    const results = await runAll(
      trials,
      { client, judge: suite.judge, sandbox, onJudged: (usd) => (judgingUsd += usd) },
      options.concurrency,
    );
    if (options.json) printJson({ models: scoresOf(results), results, judging_usd: judgingUsd });
    else printReport(results, judgingUsd);
    if (options.junit) await writeJunit(results, options.junit);
    if (results.some(({ outcome }) => outcome !== 'passed')) process.exitCode = EXIT.failed;
  });
}

/** A `not_called` with a misspelt tool would always pass. A server's tools are not known before a run. */
async function warnOfUnknownTools(client: Perdure, tasks: Task[]): Promise<void> {
  const known = new Set((await client.agents()).flatMap(({ tools }) => tools));
  for (const { name, checks } of tasks)
    for (const tool of checks.flatMap(({ not_called }) => not_called?.tool ?? []))
      if (!known.has(tool) && !tool.includes('__'))
        note(`${name}: no agent has a tool "${tool}", so this not_called cannot fail.`, 'yellow');
}

async function runAll(trials: Trial[], grading: Grading, concurrency: number): Promise<Result[]> {
  const results: Result[] = [];
  const live = new Set<string>();
  const queue = trials.entries();
  let done = 0;
  let isInterrupted = false;
  // Ctrl-C cancels the live runs, which would otherwise go on spending.
  process.once('SIGINT', () => {
    isInterrupted = true;
    void Promise.allSettled([...live].map((id) => grading.client.cancel(id))).then(() => process.exit(130));
  });
  const work = async () => {
    for (const [index, trial] of queue) {
      if (isInterrupted) return;
      const result = (results[index] = await runTrial(trial, grading, live));
      note(`${++done}/${trials.length} ${result.outcome}: ${result.task} on ${result.model}`, 'dim');
    }
  };
  await Promise.all(Array.from({ length: concurrency }, work));
  return results.filter(Boolean);
}

/** Commands are run on this machine, under the local config's settings. */
async function sandboxFor(tasks: Task[], config = defaultConfigPath()): Promise<SandboxSettings> {
  if (!tasks.some(({ checks }) => checks.some(({ command }) => command))) return SandboxSettings.parse({});
  const settings = config ? (await readConfigFile(config)).sandbox : SandboxSettings.parse({});
  const problem = await withScratchWorkspaces(settings, (workspaces) => workspaces.probe());
  if (problem) throw new Error(`A check's command needs a sandbox on this machine. ${problem}`);
  return settings;
}

/** Makes the judge, an agent with no tools. Each run names its model, so an existing judge is reused. */
async function makeJudge(client: Perdure, model: string): Promise<void> {
  const route = `/v1/agents/${JUDGE_AGENT}`;
  const found = await client.request<AgentInfo>('GET', route).catch((error: unknown) => {
    if (!(error instanceof PerdureError && error.status === 404)) throw error;
  });
  if (found && !found.problem) return;
  const body = {
    model,
    strategy: 'single',
    description: 'Grades answers for perdure eval',
    instructions: JUDGE_INSTRUCTIONS,
  };
  await client.request('PUT', route, { body }).catch((error: Error) => {
    throw new Error(`The agent "${JUDGE_AGENT}", which grades rubrics, cannot be made: ${error.message}`, {
      cause: error,
    });
  });
}
