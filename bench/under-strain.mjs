// Perdure by itself: a long run, a crowd, latencies, a crash and a full database.
import { EventEmitter, once } from 'node:events';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import Sqlite from 'better-sqlite3';
import { Perdure } from '../dist/src/sdk/client/index.js';
import { KEY, quantile, withService } from './support/service.mjs';
import { residentMb } from './support/sizes.mjs';
import { Task, configFor } from './support/workload.mjs';

const middle = (values) => quantile(values, 0.5);
const submissionOf = ({ input }) => ({ agent: 'reader', input });
const times = (count, make) => Array.from({ length: count }, make);

async function sampling(probe, work) {
  const samples = [];
  const timer = setInterval(() => samples.push(probe()), 1000);
  await work().finally(() => clearInterval(timer));
  return samples;
}

export function longRun({ outside, report }) {
  return withService(
    configFor(outside, { context_window: 32_000, max_output_tokens: 1000 }),
    async ({ run, call, pid }) => {
      // Or the first turns would be slow, and the heap small, only because the process is new.
      await run(submissionOf(new Task(500)));
      const task = new Task(2000);
      let id;
      const memory = await sampling(
        () => residentMb(pid),
        async () => ({ id } = await run(submissionOf(task))),
      );
      const quarter = Math.ceil(memory.length / 4);
      report('2,000 turns: compactions', (await call(`/v1/runs/${id}`)).usage.model_calls - task.turns, {
        atLeast: 1,
      });
      report(
        '2,000 turns: the last 200 over the first 200',
        middle(task.turnMs.slice(-200)) / middle(task.turnMs.slice(0, 200)),
        { atMost: 1.5 },
      );
      report(
        '2,000 turns: memory in the last quarter over the first',
        middle(memory.slice(-quarter)) / middle(memory.slice(0, quarter)),
        { atMost: 1.1 },
      );
    },
  );
}

export function crowd({ outside, report }) {
  return withService(configFor(outside), async ({ run, pid, dir }) => {
    const temporal = readFileSync(join(dir, '.perdure/temporal/server.pid'), 'utf8');
    // No stream begins until every call has arrived, or the first would end before the last had started.
    const arrivals = new EventEmitter().setMaxListeners(0);
    let arrived = 0;
    const beforeFirst = () => (++arrived < 1000 ? once(arrivals, 'all') : arrivals.emit('all'));
    const tasks = times(1000, () => new Task(1, { stream: { tokens: 300, everyMs: 100, beforeFirst } }));
    const start = performance.now();
    const memory = await sampling(
      () => [residentMb(pid), residentMb(temporal)],
      () => Promise.all(tasks.map((task) => run(submissionOf(task)))),
    );
    const lastAskedAt = Math.max(...tasks.map(({ askedAt }) => askedAt[0]));
    report('1,000 runs: seconds until all had called the model', (lastAskedAt - start) / 1000);
    report('1,000 runs: calls made again', tasks.filter(({ askedAt }) => askedAt.length > 1).length, {
      atMost: 0,
    });
    report('1,000 runs: peak MB, with Temporal', Math.max(...memory.map(([own, server]) => own + server)), {
      atMost: 1500,
    });
    report('1,000 runs: seconds from then until all had ended', (performance.now() - lastAskedAt) / 1000);
    report(
      '1,000 runs: seconds from the first submission until all had ended',
      (performance.now() - start) / 1000,
      { atMost: 45 },
    );
  });
}

export function latency({ outside, report }) {
  return withService(configFor(outside), async (service) => {
    const client = new Perdure({ url: service.url, key: KEY });
    const warm = times(10, () => new Task(20));
    for (const task of warm) await service.run(submissionOf(task));
    const turnMs = middle(warm.slice(5).flatMap((task) => task.turnMs));

    const delays = [];
    const watch = async () => {
      const { id } = await client.submit(submissionOf(new Task(1, { stream: { tokens: 500, everyMs: 20 } })));
      for await (const { type, data } of client.events(id))
        if (type === 'model.delta')
          for (const sentAt of data.text.match(/\d+\.\d/g) ?? []) delays.push(performance.now() - sentAt);
    };
    await Promise.all(times(10, watch));
    report('token to SSE client, 10 streams: p95 ms', quantile(delays, 0.95), { atMost: 60 });

    const waits = [];
    for (const task of times(60, () => new Task(2, { tool: 'pay' }))) {
      const { id, pending_approvals } = await client.wait((await client.submit(submissionOf(task))).id);
      await sleep(100);
      const start = performance.now();
      await client.decide(pending_approvals[0], { decision: 'approve' });
      await client.wait(id);
      waits.push(task.calledAt[0] - start);
    }
    report('decision to tool start: p95 ms', quantile(waits, 0.95));
    report('decision to tool start: p95 in turns', quantile(waits, 0.95) / turnMs, { atMost: 3 });
  });
}

/** The run is busy, so the kills land in model calls, tool calls and the workflow's own deciding. */
export function restart({ outside, report }) {
  return withService(
    configFor(outside, { context_window: 32_000, max_output_tokens: 1000 }),
    async (service) => {
      const task = new Task(9000);
      const { id } = await service.call('/v1/runs', submissionOf(task));
      const [resumeMs, startMs] = [[], []];
      while (resumeMs.length < 12) {
        await sleep(500 + Math.random() * 500);
        await service.kill('SIGKILL');
        const [killedAt, calls] = [performance.now(), () => task.askedAt.length + task.calledAt.length];
        await sleep(50);
        const before = calls();
        await service.start();
        const readyAt = performance.now();
        while (calls() === before) await sleep(5);
        resumeMs.push(performance.now() - readyAt);
        startMs.push(readyAt - killedAt);
      }
      await service.call(`/v1/runs/${id}/cancel`, {});
      report('kill -9 to ready: median ms', middle(startMs));
      report('ready to the next step: median ms', middle(resumeMs));
      report('ready to the next step: slowest of 12, ms', Math.max(...resumeMs), { atMost: 3000 });
    },
  );
}

export function lists({ outside, report }) {
  return withService(configFor(outside), async (service) => {
    const since = new Date().toISOString();
    const { id } = await service.run({ ...submissionOf(new Task(2)), metadata: { team: 'all' } });
    const { thread_id } = await service.call(`/v1/runs/${id}`);
    const filters = [
      '',
      'status=failed',
      'agent=other',
      'error_code=stuck',
      'waiting_for=approval',
      'corrected=any',
      `thread_id=${thread_id}`,
      'metadata.team=all',
      'metadata.team=none',
      `created_after=${since}`,
      'created_before=2020-01-02',
    ];
    const routes = [
      `/v1/runs/${id}`,
      `/v1/runs/${id}/steps`,
      '/v1/threads',
      ...filters.map((filter) => `/v1/runs?${filter}`),
    ];
    const medians = [];
    for (const [from, to] of [
      [1, 10_000],
      [10_000, 100_000],
    ]) {
      await service.kill();
      copyRun(join(service.dir, '.perdure/perdure.db'), { id, thread_id }, from, to);
      await service.start();
      const samples = routes.map(() => []);
      for (let round = 0; round < 60; round++)
        for (const [index, route] of routes.entries()) {
          const start = performance.now();
          const reply = await service.call(route);
          if (reply.code) throw new Error(`${route}: ${reply.detail}`);
          samples[index].push(performance.now() - start);
        }
      medians.push(samples.map((each) => middle(each.slice(20))));
    }
    const ratios = routes.map((_, index) => medians[1][index] / medians[0][index]);
    for (const [index, route] of routes.entries())
      console.error(
        route,
        medians.map((each) => each[index].toFixed(1)),
      );
    report('100,000 runs: slowest list or get, ms', Math.max(...medians[1]));
    report(`100,000 runs over 10,000: the worst of ${routes.length} lists and gets`, Math.max(...ratios), {
      atMost: 2,
    });
  });
}

/** Copies of a real run's rows, a second apart in 2020, since 100,000 real runs would take hours. */
function copyRun(file, { id, thread_id }, from, to) {
  const db = new Sqlite(file);
  const at = '1577836800000 + n * 1000';
  const idOf = (prefix) => `printf('${prefix}_%012x7000%016x', ${at}, n)`;
  const copy = (table, where, changed) => {
    const columns = db.pragma(`table_info(${table})`).map(({ name }) => changed[name] ?? `"${name}"`);
    const numbers = `with recursive numbers(n) as (select ${from} union all select n + 1 from numbers where n + 1 < ${to})`;
    db.exec(`${numbers} insert into ${table} select ${columns} from numbers, ${table} where ${where}`);
  };
  db.transaction(() => {
    db.pragma('defer_foreign_keys = on');
    copy('threads', `id = '${thread_id}'`, { id: idOf('thr'), created_at: at });
    copy('runs', `id = '${id}'`, { id: idOf('run'), thread_id: idOf('thr'), created_at: at });
    for (const table of ['steps', 'run_labels'])
      copy(table, `run_id = '${id}'`, { run_id: idOf('run'), result: `'"a page"'` });
  })();
  db.close();
}
