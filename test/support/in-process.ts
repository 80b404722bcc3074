import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pino } from 'pino';
import { stringify } from 'yaml';
import { type ConfigOptions, loadConfig } from '../../src/config/load.js';
import { openServices as open } from '../../src/cli/services.js';
import type { Services } from '../../src/runs/services.js';
import { type Database, createDatabase } from './databases.js';
import { scratchDir } from './hooks.js';

type Defer = (cleanup: () => unknown) => void;

export const silent = pino({ level: 'silent' });

export function load(defer: Defer, config: object | string | Buffer, options: Partial<ConfigOptions> = {}) {
  const dir = scratchDir(defer);
  const path = join(dir, 'perdure.yaml');
  const isText = typeof config === 'string' || Buffer.isBuffer(config);
  writeFileSync(path, isText ? config : stringify(config, { aliasDuplicateObjects: false }));
  return loadConfig({
    path,
    dataDir: dir,
    env: { MODEL_KEY: 'a-model-key' },
    needsCredentials: true,
    servesApi: true,
    ...options,
  });
}

/** The services under the workflow, for tests that choose the order of attempts themselves. */
export async function openServices(defer: Defer, database: Database, config: object): Promise<Services> {
  const env = { PATH: process.env.PATH, DATABASE_URL: await createDatabase(database, defer) };
  return open(
    { current: await load(defer, config) },
    { dataDir: scratchDir(defer), env, log: silent },
    { defer },
  );
}
