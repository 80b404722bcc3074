// Every YAML example in the manual is loaded as a config. One that cannot be is named under `EXCEPTIONS`.
import { mkdirSync, readFileSync, readdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from '@jest/globals';
import { parse, stringify } from 'yaml';
import { ConfigFile } from '../../../src/app/config/schema.js';
import { parseSuite } from '../../../src/cli/eval/suite.js';
import { PipelineShape } from '../../../src/features/strategies/pipeline/schema.js';
import { blocksIn } from '../../support/docs.js';
import { scratchDir, useCleanup } from '../../support/hooks.js';
import { load } from '../../support/in-process.js';
import { type Outside, configFor } from '../../support/outside.js';

const defer = useCleanup();

interface Exception {
  reason: string;
  covers(example: any): boolean;
  /** Throws if the example is malformed. Without it, the example need only be YAML. */
  check?(example: any): unknown;
}

const EXCEPTIONS: Exception[] = [
  {
    reason: 'loading an app calls its URL or starts a child process',
    covers: ({ apps }) => apps !== undefined,
    check: (example) => ConfigFile.parse(example),
  },
  {
    reason: 'loading a tool of the type `module` starts a child process',
    covers: ({ tools = {} }) => Object.values<any>(tools).some(({ type }) => type === 'module'),
    check: (example) => ConfigFile.parse(example),
  },
  {
    reason: 'it is some steps of a pipeline',
    covers: Array.isArray,
    check: (steps) => PipelineShape.parse({ steps }),
  },
  {
    reason: 'it is a suite for `perdure eval`',
    covers: (example) => 'tasks' in example,
    check: (suite) => parseSuite('suite.yaml', suite),
  },
  { reason: 'it is a Compose file', covers: (example) => 'services' in example },
  { reason: "it is Temporal's dynamic config", covers: (example) => 'matching.enableFairness' in example },
];

/** The tools, agents and secrets that an example may name without declaring them. */
function surroundings(): any {
  const config: any = configFor({ url: 'http://127.0.0.1:9' } as Outside);
  const payment = { ...config.tools.pay, parameters: { type: 'object', properties: { amount: {} } } };
  for (const name of ['send_email', 'send_invoice', 'refund', 'notify', 'save_draft'])
    config.tools[name] = payment;
  for (const name of ['lookup', 'find_order']) config.tools[name] = config.tools.look;
  config.agents.triage = { model: 'small' };
  config.agents.support = { model: 'small', tools: ['lookup', 'send_email'] };
  config.secrets = { github_hook: { env: 'GITHUB_HOOK_SECRET' }, billing_token: { env: 'BILLING_TOKEN' } };
  return config;
}

/** The files and folders that examples name, beside the code that their own page shows. */
const PROJECT = ['billing.yaml', 'orders.proto', 'handbook/leave.md', 'my-skills/.keep', 'reference/.keep'];

/** Writes `PROJECT`, and each TypeScript block of the page whose first line is a comment with a file's name. */
function projectFor(page: string): string {
  const dir = scratchDir(defer);
  const write = (name: string, content: string) => {
    mkdirSync(dirname(join(dir, name)), { recursive: true });
    writeFileSync(join(dir, name), content);
  };
  for (const name of PROJECT) write(name, '');
  for (const code of blocksIn(page, 'ts')) {
    const name = /^\/\/ ([\w/-]+\.ts)\n/.exec(code)?.[1];
    if (name) write(name, code);
  }
  return dir;
}

/** Sets the keys of the usual providers, and each variable that the config names. */
function envFor(config: string): NodeJS.ProcessEnv {
  const named = [...config.matchAll(/env: ([A-Z_]+)$/gm)].map(([, name]) => name!);
  const secret = `whsec_${Buffer.alloc(32, 1).toString('base64')}`;
  const valueOf = (name: string) => (name.endsWith('_URL') ? 'https://example.com/hook' : secret);
  const names = ['OPENAI_API_KEY', 'ANTHROPIC_API_KEY', ...named];
  return Object.fromEntries(names.map((name) => [name, valueOf(name)]));
}

const exceptionFor = (example: unknown) => EXCEPTIONS.find(({ covers }) => covers(example));

const examples = readdirSync('docs', { recursive: true, encoding: 'utf8' })
  .filter((file) => file.endsWith('.md'))
  .map((file) => file.slice(0, -'.md'.length))
  // Its examples each show one section alone, and config-schema.test.ts checks them.
  .filter((page) => page !== join('reference', 'config'))
  .flatMap((page) => {
    const all = blocksIn(page, 'yaml').map((block) => parse(block));
    return all.map((example, index) => ({
      page,
      number: index + 1,
      example,
      earlier: all.slice(0, index).filter((each) => !exceptionFor(each)),
      ...exceptionFor(example),
    }));
  });

// An example may build on the earlier ones of its page.
test.each(examples.filter(({ reason }) => !reason))(
  'example $number of $page.md loads as a config',
  async ({ page, example, earlier }) => {
    const config = surroundings();
    for (const [key, value] of [...earlier, example].flatMap((each) => Object.entries(each)))
      config[key] = typeof value === 'object' && !Array.isArray(value) ? { ...config[key], ...value } : value;
    const text = stringify(config, { aliasDuplicateObjects: false });
    const path = join(projectFor(page), 'perdure.yaml');
    writeFileSync(path, text);

    const loaded = await load(defer, text, { path, env: envFor(text) });
    expect(loaded.problems).toEqual([]);
  },
);

test.each(examples.filter(({ check }) => check))(
  'example $number of $page.md fits its schema, and is not loaded because $reason',
  ({ check, example }) => {
    expect(() => check!(example)).not.toThrow();
  },
);

test.each([
  ['nestjs', 0, 'nest-shop/src/support.ts'],
  ['nestjs', 1, 'nest-shop/src/app.module.ts'],
  ['nestjs', 2, 'nest-shop/src/app.module.spec.ts'],
  ['temporal', 0, 'temporal-workflow/src/workflows.ts'],
])('%s.md shows as its block %i what examples/%s runs', (page, index, file) => {
  expect(blocksIn(`guides/${page}`, 'ts')[index]).toBe(readFileSync(`examples/${file}`, 'utf8'));
});
