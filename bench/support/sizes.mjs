import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import Sqlite from 'better-sqlite3';
import pg from 'pg';

/** The pages in use, with those that are still in the write-ahead log. */
export function sqliteBytes(file) {
  const db = new Sqlite(file, { readonly: true, timeout: 30_000 });
  const [pages, free, size] = ['page_count', 'freelist_count', 'page_size'].map((name) =>
    db.pragma(name, { simple: true }),
  );
  db.close();
  return (pages - free) * size;
}

export async function queryPostgres(url, statement) {
  const client = new pg.Client(url);
  await client.connect();
  return client.query(statement).finally(() => client.end());
}

export async function postgresBytes(url) {
  return Number(
    (await queryPostgres(url, 'select pg_database_size(current_database()) as size')).rows[0].size,
  );
}

export const residentMb = (pid) => Number(execFileSync('ps', ['-o', 'rss=', '-p', String(pid)])) / 1024;

/** The processor time that a process and its ended children have used. It needs Linux, which counts it in 1/100 s. */
export function cpuSeconds(pid) {
  const fields = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ').at(-1).split(' ');
  return fields.slice(11, 15).reduce((sum, ticks) => sum + Number(ticks), 0) / 100;
}

function parentsByPid() {
  const listed = execFileSync('ps', ['-e', '-o', 'pid=,ppid='], { encoding: 'utf8' }).trim().split('\n');
  return new Map(listed.map((line) => line.trim().split(/\s+/).map(Number)));
}

/** The same, with all the processes below it. */
export function cpuSecondsOfTree(root) {
  const parents = parentsByPid();
  const isWithin = (pid) => pid === root || (parents.has(pid) && isWithin(parents.get(pid)));
  const pids = [...parents.keys()].filter((pid) => isWithin(pid) && existsSync(`/proc/${pid}`));
  return pids.reduce((sum, pid) => sum + cpuSeconds(pid), 0);
}

/** The process of a local server that all of its others come from. */
export async function postgresPid(url) {
  const { rows } = await queryPostgres(
    url,
    `select pid from pg_stat_activity where backend_type = 'walwriter'`,
  );
  return parentsByPid().get(rows[0].pid);
}
