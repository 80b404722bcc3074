import type { JsonObject } from '../domain/json.js';
import type { Config } from '../kernel/index.js';
import { VERSION } from '../platform/service/process.js';
import type { AdminKey } from './data-folder.js';

interface Service {
  url: string;
  /** Signs in to the console, once. */
  link: string | undefined;
  config: Config;
  key: AdminKey;
}

/** What a person needs for a first run. The key itself is never printed. */
export function banner({ url, link, config, key }: Service): string {
  const agents = [...config.agents.keys()];
  const agent = agents.includes('default') ? 'default' : agents[0];
  const toConsole = link
    ? `Open the console (this link works once, within the hour):\n  ${link}`
    : `The console is at ${url}/`;
  if (agent === undefined)
    return `Perdure ${VERSION} is ready at ${url}, and has no agent yet. It takes in an app's as soon as that answers.\n\n${toConsole}\n`;
  const auth = `-H "Authorization: Bearer ${key.file ? `$(cat ${shellQuote(key.file)})` : '$PERDURE_API_KEY'}"`;
  const task = JSON.stringify({
    agent,
    input: agent === 'demo' ? 'Report on the sales figures' : 'Say hello to the world',
    context: sampleContext(config, agent),
  });
  return [
    `Perdure ${VERSION} is ready at ${url} (agents: ${agents.join(', ')})`,
    ...(agent === 'demo'
      ? [
          'No model is set, so "demo" is scripted. For a real one, set OPENAI_API_KEY or ANTHROPIC_API_KEY, or add --model ollama/NAME.',
        ]
      : []),
    '',
    toConsole,
    '',
    key.file
      ? 'Start a run:'
      : 'Start a run, in a shell that has PERDURE_API_KEY (for one in .env: set -a; . ./.env):',
    `  curl '${url}/v1/runs?wait=60' ${auth} -H 'Content-Type: application/json' -d ${shellQuote(task)}`,
    'If it waits, approve the id in its "pending_approvals", then read the answer:',
    `  curl '${url}/v1/approvals/APPROVAL_ID' ${auth} -d '{"decision":"approve"}'`,
    `  curl '${url}/v1/runs/RUN_ID?wait=60' ${auth}`,
    '',
  ].join('\n');
}

/** A run is refused if it lacks a value that its tools need. */
function sampleContext(config: Config, agent: string): JsonObject | undefined {
  const { tools } = config.define(agent, {}).definition;
  const paths = tools.flatMap((tool) => config.tools.sourceOf(tool).contextKeys?.(tool) ?? []);
  const context: JsonObject = {};
  for (const keys of paths
    .sort()
    .reverse()
    .map((path) => path.split('.'))) {
    const parent = keys.slice(0, -1).reduce((at, key) => (at[key] ??= {}) as JsonObject, context);
    parent[keys.at(-1) ?? ''] ??= 'example';
  }
  return paths.length > 0 ? context : undefined;
}

function shellQuote(text: string): string {
  return /^[\w./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'\\''`)}'`;
}
