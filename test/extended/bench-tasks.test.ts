// The tasks of `npm run bench:tasks` are only worth running if each can be passed, and none by doing nothing.
import { readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { expect } from '@jest/globals';
import { parse } from 'yaml';
import { call, say, startTestService } from '../../dist/src/testing/index.js';
import { piped } from '../support/command.js';
import { useCleanup } from '../support/hooks.js';
import { testWithSandbox } from '../support/needs.js';
import { Service } from '../support/service.js';

const LIMIT_MS = 300_000;

const defer = useCleanup();
const pathOf = (name: string) => fileURLToPath(new URL(`../../bench/tasks/${name}`, import.meta.url));
const { tasks } = parse(readFileSync(pathOf('tasks.yaml'), 'utf8'));
const solutions = parse(readFileSync(pathOf('solutions.yaml'), 'utf8'));

/** The results that did not come out as `expected`, when the model does what `playOf` gives for each. */
async function otherThan(expected: string, playOf: (name: string) => { run?: string[]; answer?: string }) {
  const model = 'anthropic/claude-sonnet-4-5';
  const agents = { bare: { model }, baseline: { model, tools: ['shell'] } };
  const service = await startTestService({ config: { agents, middleware: [pathOf('guard.mjs')] } });
  defer(() => service.stop());
  for (const { name, input } of tasks) {
    const { run = [], answer = 'Done.' } = playOf(name);
    service.model.scriptFor(input, ...run.map((command) => call('shell', { command })), say(answer));
  }
  const place = new Service(defer);
  place.env.PERDURE_API_KEY = service.key;
  const flags = ['--url', service.url, '--agent', 'baseline', '--json'];
  const { results } = JSON.parse((await piped(place, ['eval', pathOf('tasks.yaml'), ...flags])).stdout);
  expect(results).toHaveLength(20);
  return results.filter(({ outcome }: any) => outcome !== expected);
}

testWithSandbox(
  'every task is passed by its solution',
  async () => expect(await otherThan('passed', (name) => solutions[name])).toEqual([]),
  LIMIT_MS,
);

testWithSandbox(
  'no task is passed by a model that does nothing',
  async () => expect(await otherThan('failed', () => ({}))).toEqual([]),
  LIMIT_MS,
);
