// Each has a process of its own, a `run(task)` and a count of what it has stored.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { createJiti } from 'jiti';
import { BARE_ENV, startService } from './service.mjs';
import { cpuSecondsOfTree, postgresBytes, postgresPid, queryPostgres, sqliteBytes } from './sizes.mjs';
import { configFor } from './workload.mjs';

export const CONTENDERS = {
  perdure: { title: 'Perdure' },
  'perdure-pg': { title: 'Perdure on PostgreSQL', usesPostgres: true },
  earlier: { title: 'Perdure, the other build', isOtherBuild: true },
  'earlier-pg': { title: 'The other build on PostgreSQL', isOtherBuild: true, usesPostgres: true },
  plain: { title: 'No durability', program: ['plain.mjs'] },
  usual: { title: 'Temporal, the usual loop', program: ['temporal.mjs', 'usual'] },
  bare: { title: 'Temporal, bare by reference', program: ['temporal.mjs', 'byReference'] },
  langgraph: { title: 'LangGraph', program: ['langgraph.mjs'], usesPostgres: true },
  dbos: { title: 'DBOS', program: ['dbos.mjs'], usesPostgres: true },
};

export async function startContenders(names, { outside, defer, against }) {
  let server;
  const started = [];
  for (const name of names) {
    const { title, program, usesPostgres, isOtherBuild } = CONTENDERS[name];
    const env = {};
    if (usesPostgres) {
      const { findPostgres, startPostgres } = await createJiti(import.meta.url).import(
        '../../test/chaos/postgres.ts',
      );
      server ??= await startPostgres(defer, await findPostgres());
      await queryPostgres(server.url, `create database "${name}"`);
      env.DATABASE_URL = new URL(name, server.url).href;
    }
    const { dir, pid, run } = await (program
      ? startPeer(program, { ...env, OUTSIDE: outside }, defer)
      : startPerdure(
          outside,
          env,
          defer,
          isOtherBuild ? resolve(against, 'dist/src/cli/main.js') : undefined,
        ));
    const files = () => readdirSync(dir, { recursive: true }).filter((file) => file.endsWith('.db'));
    started.push({
      name,
      title,
      async run(task) {
        const output = await run(task);
        if (!output?.endsWith('Done.') || task.askedAt.length !== task.turns)
          throw new Error(`${title} said ${output} after ${task.askedAt.length} of ${task.turns} turns.`);
      },
      cpuSeconds: async () =>
        cpuSecondsOfTree(pid) + (usesPostgres ? cpuSecondsOfTree(await postgresPid(server.url)) : 0),
      storedBytes: async () =>
        files().reduce(
          (sum, file) => sum + sqliteBytes(join(dir, file)),
          usesPostgres ? await postgresBytes(env.DATABASE_URL) : 0,
        ),
    });
  }
  return started;
}

async function startPerdure(outside, env, defer, bin) {
  const service = await startService(configFor(outside), env, [], bin);
  defer(service.stop);
  return {
    dir: service.dir,
    pid: service.pid,
    run: async ({ input, isRealistic }) =>
      (await service.run({ agent: isRealistic ? 'payer' : 'reader', input })).output,
  };
}

async function startPeer([file, ...args], env, defer) {
  const dir = mkdtempSync(join(tmpdir(), 'perdure-bench-'));
  const child = fork(new URL(`../peers/${file}`, import.meta.url), args, {
    env: { ...BARE_ENV, ...env, DIR: dir },
  });
  const died = once(child, 'exit').then(() => Promise.reject(new Error(`${file} has exited.`)));
  defer(async () => {
    child.kill('SIGKILL');
    await died.catch(() => undefined);
    rmSync(dir, { recursive: true, force: true, maxRetries: 5 });
  });
  await Promise.race([once(child, 'message'), died]);
  const waiting = new Map();
  child.on('message', ({ id, output }) => waiting.get(id)(output));
  const send = ({ id, input }) =>
    new Promise((answer) => {
      waiting.set(id, answer);
      child.send({ id, input });
    });
  return { dir, pid: child.pid, run: (task) => Promise.race([send(task), died]) };
}
