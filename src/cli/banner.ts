import type { AdminKey } from './data-folder.js';
import { VERSION } from './version.js';

interface Service {
  host: string;
  port: number;
  agents: string[];
  key: AdminKey;
}

/** What a person needs for a first run. The key itself is never printed. */
export function banner({ host, port, agents, key }: Service): string {
  const reachable = { '0.0.0.0': '127.0.0.1', '::': '::1' }[host] ?? host;
  const url = `http://${reachable.includes(':') ? `[${reachable}]` : reachable}:${port}`;
  const agent = agents.includes('default') ? 'default' : agents[0];
  const auth = `-H "Authorization: Bearer ${key.file ? `$(cat ${shellQuote(key.file)})` : '$PERDURE_API_KEY'}"`;
  const task = JSON.stringify({ agent, input: 'Say hello to the world' });
  return [
    `Perdure ${VERSION} is ready at ${url} (agents: ${agents.join(', ')})`,
    ...(agent === 'demo'
      ? [
          'No model is set, so "demo" is scripted. For a real one, set OPENAI_API_KEY or add --model ollama/NAME.',
        ]
      : []),
    '',
    'Start a run:',
    `  curl '${url}/v1/runs?wait=60' ${auth} -H 'Content-Type: application/json' -d '${task}'`,
    'If it waits, approve the id in its "pending_approvals", then read the answer:',
    `  curl '${url}/v1/approvals/APPROVAL_ID' ${auth} -d '{"decision":"approve"}'`,
    `  curl '${url}/v1/runs/RUN_ID?wait=60' ${auth}`,
    '',
  ].join('\n');
}

function shellQuote(text: string): string {
  return /^[\w./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'\\''`)}'`;
}
