// Runs the tasks in bench/tasks with a real model, as the default agent and as a bare loop with one shell tool.
import { spawn } from 'node:child_process';
import { text } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import { Command } from 'commander';
import { createJiti } from 'jiti';
import { BARE_ENV, BIN, KEY, startService } from './support/service.mjs';

const PROVIDER_VARIABLES = /_API_KEY$|_BASE_URL$|_PROXY$|^(AWS|AZURE|GOOGLE|OLLAMA)_/i;
const beside = (name) => fileURLToPath(new URL(`tasks/${name}`, import.meta.url));

const options = new Command('npm run bench:tasks --')
  .requiredOption('--model <provider/name>', 'or "local" for the small model of the live tests')
  .option('--base-url <url>', 'of an OpenAI-compatible server, whose models are then server/NAME')
  .option('--agents <names...>', 'which to run', ['default', 'baseline'])
  .option('--only <tasks...>', 'which to run', [])
  .option('--concurrency <number>', 'runs at once', '4')
  .parse()
  .opts();

const llama =
  options.model === 'local' &&
  (await (
    await createJiti(import.meta.url).import('../test/live/llama.ts')
  ).startLlama({ contextTokens: 8192 }));
const model = llama ? 'local' : options.model;
const baseUrl = llama ? llama.baseUrl : options.baseUrl;
const config = {
  providers: baseUrl && { server: { type: llama ? 'llamacpp' : 'openai', base_url: baseUrl } },
  // A small model may never stop, and writes a few tokens a second.
  models: llama ? { local: { provider: 'server', id: llama.model, max_output_tokens: 300 } } : undefined,
  middleware: [beside('guard.mjs')],
  agents: {
    // Its requests hold these instructions, the one tool, the task and the results, and nothing else.
    baseline: {
      model,
      instructions: 'Do the task with the shell tool, and then give your answer.',
      tools: ['shell'],
      status: 'never',
      stuck_detection: false,
    },
  },
};
const keys = Object.entries(process.env).filter(([name]) => PROVIDER_VARIABLES.test(name));

/** The results of `perdure eval`, each with what its run used. */
async function evaluate(service, agent) {
  const flags = [
    ...['--url', service.url, '--json', '--concurrency', llama ? '1' : options.concurrency],
    ...(agent === 'default' ? [] : ['--agent', agent]),
    ...options.only.flatMap((task) => ['--only', task]),
  ];
  const child = spawn(process.execPath, [BIN, 'eval', beside('tasks.yaml'), ...flags], {
    cwd: service.dir,
    env: { ...BARE_ENV, PERDURE_API_KEY: KEY },
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  const report = await text(child.stdout);
  if (!report) throw new Error('perdure eval could not run the tasks.');
  const withUsage = async (result) => ({
    ...result,
    usage: result.run_id && (await service.call(`/v1/runs/${result.run_id}`)).usage,
  });
  return Promise.all(JSON.parse(report).results.map(withUsage));
}

function rowOf(agent, name, results) {
  const sum = (of) => results.reduce((total, { usage }) => total + (usage ? of(usage) : 0), 0);
  const cells = [
    agent,
    name,
    `${results.filter(({ outcome }) => outcome === 'passed').length} of ${results.length}`,
    sum(({ turns }) => turns),
    sum((usage) => usage.input_tokens + usage.output_tokens).toLocaleString('en'),
    `$${sum(({ cost_usd }) => cost_usd).toFixed(4)}`,
  ];
  return `| ${cells.join(' | ')} |`;
}

let service;
try {
  service = await startService(config, Object.fromEntries(keys), ['--model', model]);
  const rows = [];
  for (const agent of options.agents) {
    const results = await evaluate(service, agent);
    for (const { task, faults } of results)
      if (faults.length > 0) console.error(`${agent}, ${task}: ${faults[0]}`);
    rows.push(
      ...results.map((result) => rowOf(agent, result.task, [result])),
      rowOf(agent, '**all**', results),
    );
  }
  console.log(
    ['| Agent | Task | Passed | Turns | Tokens | Cost |', '|---|---|---|---|---|---|', ...rows].join('\n'),
  );
} finally {
  await service?.stop();
  if (llama) await llama.stop();
}
