import type { Generated, Selectable } from 'kysely';
import type { SourceKind } from '../domain/memory.js';
import type { Stored } from './stored.js';

/** A note, or a piece of a document or of a run. Its text never changes: an edit makes a new row. */
interface Entries {
  seq: Generated<number>;
  /** Who pays for its vector. */
  tenant: string;
  /** A hash of the tenant, source and scope. Every search is within spaces. */
  space: string;
  source: SourceKind;
  scope: Stored<string>;
  ref: Stored<string>;
  digest: string;
  note_id: string | null;
  /** Of a note, which outlives that run. */
  written_by: string | null;
  run_id: string | null;
  document_id: string | null;
  created_at: number;
  updated_at: number;
  /** When a worker may next try to embed it; null once one has. */
  embed_at: number | null;
  embed_failures: Generated<number>;
  /** What the full-text index holds, with spaces between. */
  terms: string;
  text: Stored<string>;
}

interface Vectors {
  seq: number;
  model: string;
  space: string;
  dimensions: number;
  embedding: Buffer | number[];
}

export interface MemoryTables {
  memory_entries: Entries;
  memory_vectors: Vectors;
  memory_documents: { id: string; folder: string; digest: string };
  /** Ended runs that have yet to be indexed. */
  memory_backlog: { run_id: string };
}

export type EntryRow = Selectable<Entries>;
