import { Injectable } from '@nestjs/common';
import type { Note, NoteQuery } from '../../../domain/memory.js';
import { type Page, pageOf } from '../../../domain/page.js';
import { Refusal } from '../../../domain/refusal.js';
import { idOf, timestamp } from '../../../domain/scalars.js';
import { type Caller, LiveConfig, Vault, audit } from '../../../kernel/index.js';
import { Store } from '../../../platform/store/store.js';
import { type Db, type EntryRow, unpack } from '../../../platform/store/tables.js';
import { type Space, addEntries, digestOf, keyOf, redactorOf } from '../entries.js';
import { type Owner, type Source, sharedScope } from '../scope.js';
import { LEASE_MS, type Payer, Vectors } from '../vectors.js';

const NoteId = idOf('mem');

/** A run's tool, or a caller of the API, whose changes are audited. */
type Author = Payer & ({ tenant: string; runId: string } | Caller);

const spaceOf = (tenant: string, scope: string): Space => ({ tenant, source: 'note', scope });

@Injectable()
export class Notes implements Source {
  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly vault: Vault,
    private readonly vectors: Vectors,
  ) {}

  spacesOf({ tenant, scope, memory }: Owner): Space[] {
    return [scope, ...memory.shared.map(sharedScope)].map((each) => spaceOf(tenant, each));
  }

  /** If the id is taken, or the scope already has this text, that note is returned and nothing is added. */
  async add(author: Author, wanted: Pick<Note, 'id' | 'scope' | 'text'>): Promise<Note> {
    const space = spaceOf(author.tenant, wanted.scope);
    const text = (await redactorOf(this.live, this.vault, author.tenant))(wanted.text);
    const { note, isNew } = await this.#change(author.tenant, async (db) => {
      const earlier =
        (await notesOf(db, author.tenant).where('note_id', '=', wanted.id).executeTakeFirst()) ??
        (await allNotes(db)
          .where('space', '=', keyOf(space))
          .where('digest', '=', digestOf(text))
          .executeTakeFirst());
      if (earlier) return { note: present(earlier), isNew: false };
      return { note: await this.#write(db, author, { ...wanted, text }), isNew: true };
    });
    if (isNew) await this.vectors.embedNote(note.id, author);
    return note;
  }

  async edit(author: Author, id: string, newText: string): Promise<Note> {
    const text = (await redactorOf(this.live, this.vault, author.tenant))(newText);
    const note = await this.#change(author.tenant, async (db) => {
      const { seq, scope, created_at } = await findNote(db, author.tenant, id);
      await db.deleteFrom('memory_entries').where('seq', '=', seq).execute();
      return this.#write(db, author, { id, scope: unpack(scope), text }, created_at);
    });
    await this.vectors.embedNote(id, author);
    return note;
  }

  async get(tenant: string, id: string): Promise<Note> {
    return present(await findNote(this.store.db, tenant, id));
  }

  /** The most recently written first. */
  async list(tenant: string, { scope, limit, cursor }: NoteQuery): Promise<Page<Note>> {
    let query = notesOf(this.store.db, tenant);
    if (scope !== undefined) query = query.where('space', '=', keyOf(spaceOf(tenant, scope)));
    if (cursor !== undefined) query = query.where('seq', '<', cursor);
    const rows = await query
      .orderBy('seq', 'desc')
      .limit(limit + 1)
      .execute();
    const page = pageOf(rows, limit, ({ seq }) => seq);
    return { ...page, data: page.data.map(present) };
  }

  /** Deletes a note, and returns whether this owner had it. */
  forget(owner: Owner, id: string): Promise<boolean> {
    return this.#change(owner.tenant, async (db) => {
      const spaces = (owner.changesShared ? this.spacesOf(owner) : [spaceOf(owner.tenant, owner.scope)]).map(
        keyOf,
      );
      const note = db.deleteFrom('memory_entries').where('note_id', '=', id).where('space', 'in', spaces);
      return (await note.executeTakeFirst()).numDeletedRows > 0;
    });
  }

  remove(caller: Caller, id: string): Promise<void> {
    return this.#change(caller.tenant, async (db) => {
      const { seq } = await findNote(db, caller.tenant, id);
      await db.deleteFrom('memory_entries').where('seq', '=', seq).execute();
      await auditChange(db, caller, { action: 'deleted', note_id: id });
    });
  }

  /** Erases a scope's notes, and what has been indexed of its threads. */
  erase(caller: Caller, scope: string): Promise<void> {
    const { tenant } = caller;
    const spaces = (['note', 'thread'] as const).map((source) => keyOf({ tenant, source, scope }));
    return this.#change(tenant, async (db) => {
      await db.deleteFrom('memory_entries').where('space', 'in', spaces).execute();
      await auditChange(db, caller, { action: 'erased', scope });
    });
  }

  #change<T>(tenant: string, work: (db: Db) => Promise<T>): Promise<T> {
    return this.store.transact(async (tx) => {
      await tx.lockName(`notes ${tenant}`);
      return work(tx.db);
    });
  }

  async #write(
    db: Db,
    author: Author,
    { id, scope, text }: Pick<Note, 'id' | 'scope' | 'text'>,
    createdAt?: number,
  ): Promise<Note> {
    const { tenant } = author;
    const now = Date.now();
    const times = { created_at: createdAt ?? now, updated_at: now, embed_at: now + LEASE_MS };
    const written_by = 'runId' in author ? author.runId : null;
    await addEntries(db, spaceOf(tenant, scope), [{ ref: id, note_id: id, text, written_by, ...times }]);
    if ('key' in author) await auditChange(db, author, { action: 'written', note_id: id });
    return present(await findNote(db, tenant, id));
  }
}

function auditChange(db: Db, by: Caller, data: object): Promise<void> {
  return audit(db, { tenant: by.tenant, type: 'memory.changed', by, data });
}

const COLUMNS = ['seq', 'ref', 'scope', 'text', 'written_by', 'created_at', 'updated_at'] as const;
type NoteRow = Pick<EntryRow, (typeof COLUMNS)[number]>;

const allNotes = (db: Db) => db.selectFrom('memory_entries').select(COLUMNS).where('note_id', 'is not', null);
const notesOf = (db: Db, tenant: string) => allNotes(db).where('tenant', '=', tenant);

async function findNote(db: Db, tenant: string, id: string): Promise<NoteRow> {
  const row =
    NoteId.safeParse(id).success && (await notesOf(db, tenant).where('note_id', '=', id).executeTakeFirst());
  if (!row) throw new Refusal('not_found', `There is no note ${id}.`);
  return row;
}

function present(row: NoteRow): Note {
  return {
    id: unpack(row.ref),
    scope: unpack(row.scope),
    text: unpack(row.text),
    run_id: row.written_by,
    created_at: timestamp(row.created_at),
    updated_at: timestamp(row.updated_at),
  };
}
