// Full-text recall over 10,000 and 100,000 notes in one scope. Run with `npm run bench:memory`.
// PERDURE_TEST_DATABASE_URL adds PostgreSQL, in scratch databases on that server.
import { mkdtempSync, rmSync } from 'node:fs';
import { cpus, tmpdir } from 'node:os';
import { join } from 'node:path';
import { sql } from 'kysely';
import pg from 'pg';
import { pino } from 'pino';
import { addEntries, keyOf } from '../dist/src/features/memory/entries.js';
import { searchText } from '../dist/src/features/memory/full-text.js';
import { fuse } from '../dist/src/features/memory/memory.js';
import { Store } from '../dist/src/platform/store/store.js';

const SIZES = [10_000, 100_000];
const QUERIES = 200;
const MAX_RATIO = 3;
const SPACE = { tenant: 'default', source: 'note', scope: 'agent:bench' };
const SERVER_URL = process.env.PERDURE_TEST_DATABASE_URL;

let seed = 1;
const random = () => (seed = (seed * 48_271) % 2_147_483_647) / 2_147_483_647;
const below = (bound) => Math.floor(random() * bound);

// Zipf's law over 50,000 words. Only the first 20 are stop words, so the commonest that is indexed is
// in about one note of ten. Every other note also has "customer" or "order", as an agent's notes would.
const COMMONEST = 'the of and to a in is that for it was on with as be at by this from or'.split(' ');
const WORDS = [...COMMONEST, ...Array.from({ length: 49_980 }, (_, rank) => `w${rank}`)];
let total = 0;
const CUMULATIVE = WORDS.map((_, rank) => (total += 1 / (rank + 1)));

function word() {
  const point = random() * total;
  let [low, high] = [0, WORDS.length - 1];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (CUMULATIVE[middle] < point) low = middle + 1;
    else high = middle;
  }
  return WORDS[low];
}

const NOTES = Array.from({ length: SIZES.at(-1) }, () =>
  [['customer', 'order', 'the', 'a'][below(4)], ...Array.from({ length: 12 + below(20) }, word)].join(' '),
);

/** Six words in a row from a note, as common as they come, among words that it may not have. */
function questionAbout(note) {
  const words = note.split(' ');
  const start = below(words.length - 6);
  return `What did the customer say about ${words.slice(start, start + 6).join(' ')} and ${word()} ${word()}?`;
}

const KINDS = {
  'about one note': (note) => questionAbout(note),
  'common words only': () => `Which customer has an order with w${below(30)} w${below(30)} or w${below(30)}?`,
};

async function administer(statement) {
  const client = new pg.Client(SERVER_URL);
  await client.connect();
  await client.query(statement).finally(() => client.end());
}

async function fill(database, size, cleanups) {
  const dir = mkdtempSync(join(tmpdir(), 'perdure-bench-'));
  cleanups.push(() => rmSync(dir, { recursive: true }));
  let location = { sqliteFile: join(dir, 'bench.db') };
  if (database === 'PostgreSQL') {
    const name = `perdure_bench_${process.pid}_${size}`;
    await administer(`create database ${name}`);
    cleanups.push(() => administer(`drop database ${name} with (force)`));
    location = { postgresUrl: Object.assign(new URL(SERVER_URL), { pathname: `/${name}` }).href };
  }
  const store = await Store.open({ ...location, blobs: dir }, pino({ level: 'silent' }));
  cleanups.push(() => store.close());
  const entries = NOTES.slice(0, size).map((text, at) => ({ ref: String(at), text }));
  await store.transact(({ db }) => addEntries(db, SPACE, entries));
  // As autovacuum soon would.
  if (database === 'PostgreSQL') await sql`vacuum analyze memory_entries`.execute(store.db);
  return { store, size };
}

/** The sizes take turns, so that a busy moment on the machine slows both. */
async function measure(stores, ask) {
  const results = stores.map(() => ({ times: [], hits: 0 }));
  for (let round = -20; round < QUERIES; round += 1) {
    for (const [at, { store, size }] of stores.entries()) {
      const note = NOTES[below(size)];
      const query = ask(note);
      const start = performance.now();
      const found = await fuse(store.db, [await searchText(store, [keyOf(SPACE)], query)]);
      if (round < 0) continue;
      results[at].times.push(performance.now() - start);
      if (found.slice(0, 5).some(({ text }) => text === note)) results[at].hits += 1;
    }
  }
  return results.map(({ times, hits }) => {
    times.sort((a, b) => a - b);
    return { median: times[QUERIES / 2], p95: times[QUERIES * 0.95], hits };
  });
}

console.log(
  `${cpus().length} × ${cpus()[0].model}, Node ${process.version}; median (p95) at ${SIZES.join(' and ')}`,
);
for (const database of SERVER_URL ? ['SQLite', 'PostgreSQL'] : ['SQLite']) {
  const cleanups = [];
  try {
    const stores = [];
    for (const size of SIZES) stores.push(await fill(database, size, cleanups));
    for (const [kind, ask] of Object.entries(KINDS)) {
      const results = await measure(stores, ask);
      const ratio = results[1].median / results[0].median;
      const times = results.map(({ median, p95 }) => `${median.toFixed(1)} ms (${p95.toFixed(1)})`);
      const shares = results.map(({ hits }) => `${(100 * hits) / QUERIES}%`);
      const accuracy = ask.length > 0 ? `; in the top five: ${shares.join(', ')}` : '';
      console.log(`${database}, ${kind}: ${times.join(', ')}; ${ratio.toFixed(2)}×${accuracy}`);
      if (ratio > MAX_RATIO) process.exitCode = 1;
    }
  } finally {
    for (const cleanup of cleanups.reverse()) await cleanup();
  }
}
