// Installs the last commit outside the checkout, from a tarball and from a git URL, and uses it as the docs say.
import assert from 'node:assert/strict';
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { createInterface } from 'node:readline';
import { pathToFileURL } from 'node:url';

const { PATH, HOME, XDG_CACHE_HOME, PERDURE_TEMPORAL_BIN } = process.env;
const env = { PATH, HOME, XDG_CACHE_HOME, PERDURE_TEMPORAL_BIN, PERDURE_API_KEY: 'install-check-0123456789' };
const { devDependencies } = JSON.parse(readFileSync('package.json', 'utf8'));
const run = (cwd, env, program, ...args) =>
  execFileSync(program, args, { cwd, env, encoding: 'utf8', stdio: ['ignore', 'pipe', 2] });
const exampleIn = (page) => /^```ts\n(.*?)^```/ms.exec(readFileSync(`docs/${page}.md`, 'utf8'))[1];

const scratch = mkdtempSync(join(tmpdir(), 'perdure-install-'));
try {
  const tarball = run('.', process.env, 'npm', 'pack', '--silent', '--pack-destination', scratch)
    .trim()
    .split('\n')
    .at(-1);
  await check('tarball', join(scratch, tarball));
  await check('git', `git+${pathToFileURL(resolve('.'))}`);
} finally {
  rmSync(scratch, { recursive: true, force: true });
}

async function check(name, source) {
  const dir = join(scratch, name);
  mkdirSync(dir);
  writeFileSync(join(dir, 'package.json'), JSON.stringify({ type: 'module', private: true }));
  const tools = ['typescript', '@types/node'].map((tool) => `${tool}@${devDependencies[tool]}`);
  run(dir, process.env, 'npm', 'install', '--no-audit', '--no-fund', source, ...tools);

  writeFileSync(join(dir, 'client.ts'), exampleIn('reference/client'));
  writeFileSync(join(dir, 'kit.ts'), exampleIn('guides/agent-tests'));
  // If the types were missing or `any`, this line would be no error, and that is one.
  writeFileSync(
    join(dir, 'wrong.ts'),
    `import type { Run } from 'perdure/client';\n// @ts-expect-error\nexport const status: Run['status'] = 'sleeping';\n`,
  );
  run(
    dir,
    env,
    'node_modules/.bin/tsc',
    '--strict',
    '--module',
    'nodenext',
    '--target',
    'es2023',
    'client.ts',
    'kit.ts',
    'wrong.ts',
  );
  run(dir, env, 'node', 'kit.js');
  checkEntryPoints(dir);

  const service = spawn('node_modules/.bin/perdure', ['serve', '--port', '0'], {
    cwd: dir,
    env,
    stdio: ['ignore', 'pipe', 'ignore'],
  });
  const exited = once(service, 'exit');
  try {
    const { value: banner } = await createInterface(service.stdout)[Symbol.asyncIterator]().next();
    const [url] = /http:\S+/.exec(banner) ?? assert.fail('The service did not start.');
    const [, script] = /src="(.+?)"/.exec(await (await fetch(url)).text());
    assert.match(await (await fetch(new URL(script, url))).text(), /Replay from here/);
    assert.match(
      run(dir, { ...env, PERDURE_URL: url }, 'node', 'client.js'),
      /Publishing needs your approval.*completed\n$/s,
    );
  } finally {
    service.kill();
    await exited;
  }
  console.log(`From ${name}: the demo, the console, every entry point and their types work.`);
}

/** The same source is compiled and run as an ES module and as CommonJS, with no `require` of ES modules, as under Jest. */
function checkEntryPoints(dir) {
  const source = `import { createApp, defineAgent, z } from 'perdure';
import { Perdure } from 'perdure/client';
import { Perdure as Injected, PerdureModule } from 'perdure/nestjs';
import { createActivities } from 'perdure/temporal';
import { startTestService } from 'perdure/testing';
const support = defineAgent({ model: 'small', context_schema: z.object({ customer: z.string() }) });
const app = createApp({ agents: { support } });
const perdure = new Perdure<typeof app>({ key: 'unused' });
// @ts-expect-error
export const withoutContext = () => perdure.submit({ agent: 'support', input: 'Hello' });
const loaded = [PerdureModule.forRoot({ key: 'unused' }), createActivities(perdure), startTestService];
if (Injected !== Perdure || !loaded.every(Boolean)) throw new Error('An entry point is not whole.');
`;
  for (const kind of ['m', 'c']) {
    writeFileSync(join(dir, `entries.${kind}ts`), source);
    const flags = ['--strict', '--skipLibCheck', '--module', 'node16', '--target', 'es2023'];
    run(dir, env, 'node_modules/.bin/tsc', ...flags, `entries.${kind}ts`);
    run(dir, env, 'node', '--no-experimental-require-module', `entries.${kind}js`);
  }
}
