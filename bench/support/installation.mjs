// What the benches of many runs share: a service on either database, and a way to count what it has stored.
import { readFileSync } from 'node:fs';
import { loadavg } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import Sqlite from 'better-sqlite3';
import { Command, InvalidArgumentError } from 'commander';
import { createJiti } from 'jiti';
import { printTable } from './report.mjs';
import { HARDWARE, startService } from './service.mjs';
import { queryPostgres } from './sizes.mjs';

const AT_ONCE = 16;
const STALL_MS = 300_000;

const importFromTests = (file) => createJiti(import.meta.url).import(`../../test/${file}`);

export function wholeNumber(text) {
  if (!/^[1-9]\d*$/.test(text)) throw new InvalidArgumentError('Give a whole number above 0.');
  return Number(text);
}

/** Reads `--postgres`, and a flag for each of `sizes`, which gives its description and its default. */
export function readFlags(script, sizes) {
  const command = new Command(`npm run ${script} --`).option('--postgres', 'in place of SQLite');
  for (const [name, [description, usual]] of Object.entries(sizes))
    command.option(`--${name} <n>`, description, wholeNumber, usual);
  return command.parse().opts();
}

/**
 * Runs `work` on a new installation, prints what it has reported, and exits with 1 if a target was missed. Without
 * `workers`, the installation is one process with its embedded Temporal server.
 */
export async function bench({ config, postgres, workers = 0 }, work) {
  const cleanups = [];
  const defer = (cleanup) => cleanups.push(cleanup);
  const cleanUp = async () => {
    while (cleanups.length > 0) await cleanups.pop()();
  };
  // Its folder may hold gigabytes.
  for (const signal of ['SIGINT', 'SIGTERM'])
    process.once(signal, () => cleanUp().then(() => process.exit(1)));
  try {
    const env = {};
    if (postgres) {
      const { findPostgres, startPostgres } = await importFromTests('chaos/postgres.ts');
      env.DATABASE_URL = (await startPostgres(defer, await findPostgres())).url;
    }
    if (workers > 0) {
      env.TEMPORAL_ADDRESS = (
        await (await importFromTests('support/temporal.ts')).startTemporal(defer)
      ).address;
      env.PERDURE_BLOB_DIR = (await importFromTests('support/scratch.ts')).scratchDir(defer);
    }
    const service = await startService(config, env, workers > 0 ? ['--role', 'api'] : []);
    defer(service.stop);
    for (let count = 0; count < workers; count++)
      defer((await startService(config, env, ['--role', 'worker'])).stop);
    await work(Object.assign(service, accessTo(service, env.DATABASE_URL)));
    const load = loadavg()[1].toFixed(1);
    console.log(
      `${HARDWARE}, ${postgres ? 'PostgreSQL' : 'SQLite'}, load ${load} over the last five minutes`,
    );
  } finally {
    await cleanUp();
  }
  process.exit(printTable() ? 0 : 1);
}

function accessTo({ dir, call }, postgresUrl) {
  const dataDir = join(dir, '.perdure');
  const query = async (statement) => {
    if (postgresUrl) return (await queryPostgres(postgresUrl, statement)).rows;
    const db = new Sqlite(join(dataDir, 'perdure.db'), { readonly: true });
    const rows = db.prepare(statement).all();
    db.close();
    return rows;
  };
  return {
    dataDir,
    postgresUrl,
    query,
    count: async (rows) => Number((await query(`select count(*) as count from ${rows}`))[0].count),
    temporalPid: () => Number(readFileSync(join(dataDir, 'temporal/server.pid'), 'utf8')),
    /** Like `call`, but a refusal is thrown. */
    async send(...request) {
      const reply = await call(...request);
      if (reply?.code) throw new Error(`${request[0]}: ${reply.detail}`);
      return reply;
    },
  };
}

/** Calls `work` with each number below `count`, a few at a time, and returns the results in order. */
export async function inParallel(count, work, atOnce = AT_ONCE) {
  const results = [];
  let next = 0;
  const loop = async () => {
    for (let index; (index = next++) < count;) results[index] = await work(index);
  };
  await Promise.all(Array.from({ length: atOnce }, loop));
  return results;
}

/** Waits for `left` to give 0. Throws if it has stayed the same for five minutes. */
export async function untilNone(what, left, everyMs = 500) {
  let last = {};
  for (let count; (count = await left()) > 0; await sleep(everyMs)) {
    if (count !== last.count) last = { count, at: Date.now() };
    if (Date.now() - last.at > STALL_MS) throw new Error(`There are still ${count} ${what}.`);
  }
}

/** The most of these sorted times, in ms, that lie within one second. */
export function busiestSecond(times) {
  let first = 0;
  return times.reduce((most, time, index) => {
    while (times[first] <= time - 1000) first++;
    return Math.max(most, index - first + 1);
  }, 0);
}
