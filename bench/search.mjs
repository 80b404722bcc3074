// Search, `failed_tool` and groups of failures, in 10,000 and in 100,000 runs. Run with `npm run bench:search`.
// PERDURE_TEST_DATABASE_URL adds PostgreSQL, in scratch databases on that server.
import { join } from 'node:path';
import { pino } from 'pino';
import { firstIdAt } from '../dist/src/domain/scalars.js';
import { failureRow } from '../dist/src/platform/store/failure-rows.js';
import { databaseOf, openEngine } from '../dist/src/platform/store/store.js';
import { Wakeups } from '../dist/src/platform/store/wakeups.js';
import { HARDWARE, quantile, startModel, startService } from './support/service.mjs';
import { postgresBytes, queryPostgres, sqliteBytes } from './support/sizes.mjs';

const SIZES = (process.env.BENCH_SIZES ?? '10000,100000').split(',').map(Number);
const SERVER_URL = process.env.PERDURE_TEST_DATABASE_URL;
const [VOCABULARY, TASK_WORDS, ANSWER_WORDS] = [20_000, 30, 60];
const [PAGES, REPEATS, ROWS_PER_INSERT, MS_BETWEEN_RUNS] = [[20, 100], 31, 200, 10_000];
const NOW = Date.now();

const dayAgo = new Date(NOW - 86_400_000).toISOString();
const QUERIES = {
  'no search, for comparison': 'runs?status=completed',
  'a rare word (5 runs)': 'runs?q=narwhal',
  'a word in 2% of runs': 'runs?q=chargeback',
  'a common word (50%)': 'runs?q=refund',
  'an absent word': 'runs?q=zeppelin',
  'a rare and a common word': 'runs?q=narwhal+order',
  'three common words': 'runs?q=refund+order+w3',
  'a rare word, with a status': 'runs?q=narwhal&status=completed',
  'a word in 2%, with a label': 'runs?q=chargeback&metadata.region=north',
  'a common word, with an agent': 'runs?q=refund&agent=agent1',
  'a common word, with a rare status': 'runs?q=refund&status=failed',
  'a common word, with failed_tool': 'runs?q=refund&failed_tool=look',
  'an absent word, with a label': 'runs?q=zeppelin&metadata.region=north',
  'two common words that never meet': 'runs?q=refund+invoice',
  'a word that only the oldest tenth has': 'runs?q=legacy',
  'failed_tool (5%)': 'runs?failed_tool=look',
  'failures of the last day': `failures?failed_after=${dayAgo}`,
  'failures of all time (8% of runs)': 'failures?',
};

let seed = 1;
const random = () => (seed = (seed * 48_271) % 2_147_483_647) / 2_147_483_647;
/** Words whose frequency falls with their rank, as in a real language. */
const prose = (length) => Array.from({ length }, () => `w${Math.floor(VOCABULARY ** random())}`).join(' ');

function rowsOfRun(model, at, size) {
  const created_at = NOW - (size - at) * MS_BETWEEN_RUNS;
  const [id, thread_id] = ['run', 'thr'].map((kind) => `${firstIdAt(kind, created_at).slice(0, -1)}1`);
  const isRare = at % (size / 5) === 7;
  const planted = [
    'order',
    random() < 0.5 ? 'refund' : 'invoice',
    isRare && 'narwhal',
    random() < 0.02 && 'chargeback',
    at < size / 10 && 'legacy',
  ];
  const task = `${planted.filter(Boolean).join(' ')} ${prose(TASK_WORDS)}`;
  const region = random() < 0.7 ? 'north' : 'south';
  const hasFailed = !isRare && random() < 0.03;
  const run = {
    ...model.run,
    id,
    thread_id,
    created_at,
    agent: `agent${at % 4}`,
    task: JSON.stringify(task.slice(0, 200)),
    metadata: JSON.stringify({ region }),
    ...(hasFailed && {
      status: 'failed',
      error_code: 'provider_unavailable',
      error_message: '"It is down."',
    }),
  };
  const reply = JSON.stringify({ ...JSON.parse(model.step.reply), text: prose(ANSWER_WORDS) });
  const failures = [
    hasFailed && { kind: 'run', code: run.error_code, tool: null, message: 'It is down.' },
    random() < 0.05 && {
      kind: 'call',
      code: 'tool_error',
      tool: 'look',
      message: `HTTP 404: no order ${at}`,
    },
  ];
  const owner = { run_id: id, tenant: run.tenant };
  return {
    threads: [{ ...model.thread, id: thread_id, latest_run_id: id }],
    runs: [run],
    run_labels: [{ ...owner, name: 'region', value: JSON.stringify(region) }],
    messages: [{ ...model.message, ...owner, text: JSON.stringify(task) }],
    steps: [{ ...model.step, ...owner, reply }],
    failures: failures.filter(Boolean).map((failed) => failureRow(run, { ...failed, at: created_at })),
    run_words_backlog: [owner],
  };
}

/** Writes copies of the one real run straight into the store. The service indexes their words itself. */
async function fill(location, size) {
  const engine = await openEngine(location, new Wakeups(), pino({ level: 'silent' }));
  const first = (table) => engine.db.selectFrom(table).selectAll().executeTakeFirstOrThrow();
  const [thread, run, message, step] = await Promise.all(['threads', 'runs', 'messages', 'steps'].map(first));
  for (let from = 0; from < size; from += ROWS_PER_INSERT) {
    const batch = Array.from({ length: ROWS_PER_INSERT }, (_, at) =>
      rowsOfRun({ thread, run, message, step }, from + at, size),
    );
    await engine.db.transaction().execute(async (db) => {
      for (const table of Object.keys(batch[0])) {
        const rows = batch.flatMap((each) => each[table]);
        if (rows.length > 0) await db.insertInto(table).values(rows).execute();
      }
    });
  }
  await engine.close();
}

async function prepare(config, database, size, cleanups) {
  const env = {};
  if (database === 'PostgreSQL') {
    const name = `perdure_bench_search_${process.pid}_${size}`;
    await queryPostgres(SERVER_URL, `create database ${name}`);
    cleanups.push(() => queryPostgres(SERVER_URL, `drop database ${name} with (force)`));
    env.DATABASE_URL = Object.assign(new URL(SERVER_URL), { pathname: `/${name}` }).href;
  }
  const service = await startService(config, env);
  cleanups.push(service.stop);
  await service.run({ agent: 'clerk', input: 'Say hello.' });
  await service.kill();
  const location = databaseOf(join(service.dir, '.perdure'), env);
  await fill(location, size);
  const bytes = () => (env.DATABASE_URL ? postgresBytes(env.DATABASE_URL) : sqliteBytes(location.sqliteFile));
  const before = await bytes();

  const start = performance.now();
  await service.start();
  // A search answers once the backlog is empty. `fetch` gives up after five minutes.
  while (!(await service.call('/v1/runs?q=narwhal').catch(() => undefined)));
  const seconds = ((performance.now() - start) / 1000).toFixed(0);
  // As autovacuum would within a minute.
  if (env.DATABASE_URL) await queryPostgres(env.DATABASE_URL, 'vacuum analyze');
  const kb = (((await bytes()) - before) / size / 1000).toFixed(1);
  console.log(`${database}: ${size} runs were indexed in ${seconds} s, with ${kb} kB for each.`);
  return service;
}

/** The median time and the length of the page for each service. They take turns, so that noise falls on both. */
async function measure(services, path) {
  const results = services.map(() => ({ times: [] }));
  for (let round = 0; round < REPEATS; round += 1) {
    for (const [at, service] of services.entries()) {
      const start = performance.now();
      const page = await service.call(`/v1/${path}`);
      if (!page.data) throw new Error(`${path}: ${JSON.stringify(page)}`);
      results[at].times.push(performance.now() - start);
      results[at].found = page.data.length;
    }
  }
  return results.map(({ times, found }) => ({ ms: quantile(times, 0.5), found }));
}

const outside = await startModel(() => 'Hello.');
const config = {
  providers: { mock: { type: 'openai', base_url: `${outside}/v1` } },
  agents: { clerk: { model: 'mock/any' } },
};

console.log(HARDWARE);
for (const database of SERVER_URL ? ['SQLite', 'PostgreSQL'] : ['SQLite']) {
  const cleanups = [];
  try {
    const services = [];
    for (const size of SIZES) services.push(await prepare(config, database, size, cleanups));
    const table = {};
    for (const [name, path] of Object.entries(QUERIES)) {
      table[name] = {};
      for (const limit of PAGES) {
        const [small, large] = await measure(services, `${path}&limit=${limit}`);
        table[name][`page of ${limit}, ms`] = `${small.ms.toFixed(1)} → ${large.ms.toFixed(1)}`;
        table[name][`ratio at ${limit}`] = Number((large.ms / small.ms).toFixed(1));
        if (limit === PAGES.at(-1)) table[name].found = `${small.found}, ${large.found}`;
      }
    }
    console.table(table);
  } finally {
    for (const cleanup of cleanups.reverse()) await cleanup();
  }
}
