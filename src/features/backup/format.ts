import { join } from 'node:path';
import { z } from 'zod';
import { Name } from '../../domain/scalars.js';
import { BlobMissing, type Blobs } from '../../platform/store/blobs.js';
import type { Tables } from '../../platform/store/tables.js';

// A backup is a folder: `tables/NAME.jsonl.gz` with a row on each line, `blobs/`, and last of all the manifest.

export const MANIFEST = 'backup.json';
export const tableFile = (folder: string, table: string) => join(folder, 'tables', `${table}.jsonl.gz`);

export const Manifest = z.object({
  format: z.literal(1),
  created_at: z.string(),
  /** The database's latest migration, which says what its tables look like. */
  migration: z.string(),
  /** Each table comes after those that it refers to. */
  tables: z.array(z.object({ name: Name, rows: z.int() })),
  blobs: z.int(),
});
export type Manifest = z.infer<typeof Manifest>;

/** The tables, in an order that satisfies foreign keys, each with its auto-increment column if it has one. */
export const TABLES: Record<
  Exclude<keyof Tables, 'installation' | 'leases' | 'outages' | 'outbox' | 'sessions' | 'replies'>,
  string | null
> = {
  definitions: null,
  agents: null,
  threads: null,
  runs: null,
  run_requests: null,
  run_labels: null,
  run_words: 'seq',
  run_words_backlog: 'id',
  failures: null,
  failure_bursts: null,
  messages: null,
  steps: null,
  events: null,
  approvals: null,
  ledger: null,
  usage: null,
  api_keys: null,
  tokens: null,
  chats: null,
  secrets: null,
  audit: 'id',
  installed_skills: null,
  webhooks: null,
  deliveries: null,
  slack_messages: null,
  schedules: null,
  schedule_fires: null,
  memory_documents: null,
  memory_backlog: null,
  memory_entries: 'seq',
  memory_vectors: null,
  unanswered_chats: null,
  remote_tasks: null,
  pauses: null,
  allowance_use: null,
  signals: null,
  callbacks: null,
  signing_keys: null,
  feedback: null,
  purses: null,
  backtests: null,
  backtest_runs: null,
  setups: null,
};

const COPIES_AT_ONCE = 16;

/** Copies blobs, and returns the hashes of those that are missing or damaged in `from`. */
export async function copyBlobs(from: Blobs, to: Blobs, hashes: Iterable<string>): Promise<string[]> {
  const missing: string[] = [];
  const queue = hashes[Symbol.iterator]();
  await to.write((batch) => {
    const work = async () => {
      for (let next = queue.next(); !next.done; next = queue.next()) {
        const copied = await batch.addStream(from.stream(next.value)).catch((error: unknown) => {
          if (!(error instanceof BlobMissing)) throw error;
        });
        if (!copied) missing.push(next.value);
      }
    };
    return Promise.all(Array.from({ length: COPIES_AT_ONCE }, work));
  });
  return missing;
}
