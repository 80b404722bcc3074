import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { stringify } from 'yaml';
import { candidateOf, readCandidateFile } from '../../dist/src/cli/backtest/candidate.js';
import { useCleanup } from '../support/hooks.js';
import { scratchDir } from '../support/scratch.js';

const defer = useCleanup();
const url = 'http://private.invalid/';
const tool = { type: 'http', url, description: 'A tool', headers: { authorization: 'private' } };
const model = { provider: 'own', id: 'm' };
const CONFIG = {
  providers: { own: { type: 'openai', base_url: url, api_key_env: 'UNSET_KEY' } },
  secrets: { app: { env: 'UNSET_SECRET' } },
  apps: { shop: { url, secret: 'app' } },
  mcp_servers: { docs: { url } },
  middleware: ['missing.ts'],
  models: { small: model, spare: { ...model, id: 's' }, unused: { ...model, id: 'u' } },
  tools: { pay_out: tool, look: tool, unlisted: tool, consult: { type: 'agent', agent: 'expert' } },
  agents: {
    support: {
      model: 'small:high',
      tools: ['pay_*', 'consult', 'read_file', 'docs__*', 'of_the_shop'],
      mounts: [{ host: '/private', at: '/mnt/data' }],
    },
    expert: { model: 'small', fallback: 'spare', tools: ['look'] },
    other: { model: 'unused', tools: ['unlisted'] },
  },
};

function read(config: object) {
  const dir = scratchDir(defer);
  writeFileSync(join(dir, 'candidate.yaml'), stringify(config));
  return readCandidateFile(join(dir, 'candidate.yaml'), dir);
}

const candidateFor = async (config: object, deployed: any[] = []) =>
  candidateOf(await read(config), { agent: 'support', models: [], deployed });

test('a candidate holds only what the agent reaches', async () => {
  const { agents, models, tools, allowances } = await candidateFor(CONFIG);
  expect(Object.keys(agents)).toEqual(['support', 'expert']);
  expect(Object.keys(models)).toEqual(['small', 'spare']);
  expect(Object.keys(tools)).toEqual(['pay_out', 'consult', 'look']);
  expect(allowances).toEqual({});
});

test('a candidate holds no address, header or path of the host', async () => {
  expect(JSON.stringify(await candidateFor(CONFIG))).not.toMatch(/private(?!":\[\])/);
});

test('the sections that are not tried are named, and need no credentials or files', async () => {
  expect((await read(CONFIG)).untried).toEqual([
    'providers',
    'secrets',
    'mcp_servers',
    'middleware',
    'apps.shop',
  ]);
});

test('a file with no agents changes the tools of a deployed one', async () => {
  const deployed = [{ name: 'support', model: 'small', tools: ['look', 'publish'], delegates: [] }];
  const { agents, tools } = await candidateFor({ tools: { look: tool } }, deployed);
  expect(agents).toEqual({});
  expect(Object.keys(tools)).toEqual(['look']);
});

test('a file with nothing to try is refused', async () => {
  await expect(read({})).rejects.toThrow('nothing in it to try');
});
