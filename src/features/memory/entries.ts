import { createHash } from 'node:crypto';
import type { SourceKind } from '../../domain/memory.js';
import type { Redact } from '../../domain/redaction.js';
import type { LiveConfig, Vault } from '../../kernel/index.js';
import { type Db, type EntryRow, pack } from '../../platform/store/tables.js';
import { termsOf } from '../../domain/terms.js';

const ROWS_PER_INSERT = 200;
export const TERM_PREFIX_CHARS = 8;

/** Entries that are recalled together or not at all. */
export interface Space {
  tenant: string;
  source: SourceKind;
  scope: string;
}

export function digestOf(value: unknown): string {
  return createHash('sha256').update(JSON.stringify(value)).digest('hex').slice(0, 32);
}

export function keyOf({ tenant, source, scope }: Space): string {
  return digestOf([tenant, source, scope]);
}

/** Each space has terms of its own in the index, so other tenants' entries neither slow a search nor sway it. */
export function termIn(spaceKey: string, term: string): string {
  return spaceKey.slice(0, TERM_PREFIX_CHARS) + term;
}

type Optional =
  'note_id' | 'written_by' | 'run_id' | 'document_id' | 'created_at' | 'updated_at' | 'embed_at';

export interface NewEntry extends Partial<Pick<EntryRow, Optional>> {
  ref: string;
  text: string;
}

export async function addEntries(db: Db, space: Space, entries: NewEntry[]): Promise<void> {
  const key = keyOf(space);
  const now = Date.now();
  for (let start = 0; start < entries.length; start += ROWS_PER_INSERT) {
    const rows = entries.slice(start, start + ROWS_PER_INSERT).map(({ ref, text, ...rest }) => ({
      ...space,
      space: key,
      scope: pack(space.scope),
      created_at: now,
      updated_at: now,
      embed_at: now,
      ...rest,
      ref: pack(ref),
      text: pack(text),
      digest: digestOf(text),
      terms: termsOf(text)
        .map((term) => termIn(key, term))
        .join(' '),
    }));
    await db.insertInto('memory_entries').values(rows).execute();
  }
}

/** It reads the vault, so call it outside a transaction. */
export async function redactorOf(live: LiveConfig, vault: Vault, tenant: string): Promise<Redact> {
  return live.current.secrets.with(await vault.open(tenant)).redact;
}
