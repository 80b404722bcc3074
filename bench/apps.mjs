// What a call to a user's own code costs beside an HTTP tool's, and what reloads leave behind.
// Run with `npm run bench:apps`.
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { createApp, defineTool, z } from '../dist/src/sdk/index.js';
import { bench, readFlags, untilNone } from './support/installation.mjs';
import { report } from './support/report.mjs';
import { quantile, startModel } from './support/service.mjs';
import { residentMb } from './support/sizes.mjs';

const { postgres, turns, reloads } = readFlags('bench:apps', {
  turns: ['turns to time for each kind of tool', 300],
  reloads: ['edits of a tool’s file', 100],
});
const KINDS = { http: 'an HTTP tool', in_app: 'a tool in an app', in_module: 'a module' };
const TURNS_A_RUN = 30;
const SECRET = `whsec_${Buffer.alloc(32, 1).toString('base64')}`;
const moduleOf = (version) => `import { defineTool, z } from 'perdure';
const ballast = Buffer.alloc(2e7, 1);
export default defineTool({
  description: 'Looks', effect: 'read', parameters: z.object({ n: z.number() }), run: () => 'v${version}.' + ballast[0],
});`;

// The kinds take turns within each run, so that a change in the machine's speed bears on all alike.
const times = { http: [], in_app: [], in_module: [] };
let last;
const outside = await startModel(({ messages }) => {
  const made = messages.filter(({ role }) => role === 'tool').length;
  if (made > 0) times[last.tool].push(performance.now() - last.at);
  if (made === TURNS_A_RUN) return 'Done.';
  last = { tool: Object.keys(KINDS)[made % 3], at: performance.now() };
  return [last.tool, { n: made }];
});
const look = { description: 'Looks', effect: 'read' };
const in_app = defineTool({ ...look, parameters: z.object({ n: z.number() }), run: () => 'ok' });
const app = createServer(createApp({ tools: { in_app }, secret: SECRET }).listener);
await once(app.listen(0, '127.0.0.1').unref(), 'listening');

function config(dir) {
  writeFileSync(join(dir, 'tool.ts'), moduleOf(0));
  writeFileSync(join(dir, '.env'), `APP_SECRET=${SECRET}`);
  const parameters = { type: 'object', properties: { n: { type: 'number' } } };
  return {
    providers: { mock: { type: 'openai', base_url: `${outside}/v1` } },
    secrets: { app: { env: 'APP_SECRET' } },
    apps: { shop: { url: `http://127.0.0.1:${app.address().port}/`, secret: 'app' } },
    tools: {
      http: { ...look, type: 'http', url: `${outside}/tool`, parameters },
      in_module: { type: 'module', path: 'tool.ts' },
    },
    agents: { clerk: { model: 'mock/any', tools: Object.keys(KINDS) } },
  };
}

function childrenForTools(pid) {
  const children = readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8').match(/\d+/g) ?? [];
  return children.filter((child) => readFileSync(`/proc/${child}/cmdline`, 'utf8').includes('perdure tools'));
}

await bench({ config, postgres }, async (service) => {
  const runFor = async (count) => {
    for (const each of Object.values(times)) each.length = 0;
    while (times.http.length < count) await service.run({ agent: 'clerk', input: 'Look.' });
  };
  await runFor(100);
  await runFor(turns);
  const middle = (kind) => quantile(times[kind], 0.5);
  for (const [kind, name] of Object.entries(KINDS)) report(`a turn with ${name}: median ms`, middle(kind));
  report('what the app adds, ms', middle('in_app') - middle('http'), { atMost: 3 });
  report('what the module adds, ms', middle('in_module') - middle('http'));

  const loadedAt = async () => (await service.send('/v1/system')).config.loaded_at;
  const memory = [];
  for (let version = 1; version <= reloads; version++) {
    const before = await loadedAt();
    writeFileSync(join(service.dir, 'tool.ts'), moduleOf(version));
    await untilNone('reloads to come', async () => Number((await loadedAt()) === before), 50);
    memory.push(residentMb(service.pid));
  }
  await sleep(3000);
  const children = childrenForTools(service.pid);
  const tenth = Math.ceil(reloads / 10);
  const [early, late] = [memory.slice(0, tenth), memory.slice(-tenth)].map((each) => quantile(each, 0.5));
  report(`children after ${reloads} reloads`, children.length, { atLeast: 1, atMost: 1 });
  report('that child’s memory, with the tool’s 20 MB: MB', residentMb(children[0]));
  report('the service’s memory in the first tenth of them: MB', early);
  report('the last tenth over the first', late / early, { atMost: 1.1 });
});
