import { type Kysely, sql } from 'kysely';

// Terms arrive cut and folded, so each index is told to split at spaces and do no more.
const DIALECTS = {
  sqlite: {
    serial: 'integer primary key autoincrement',
    floats: 'blob',
    fullText: [
      `create virtual table memory_text using fts5 (
        terms, content = memory_entries, content_rowid = seq, tokenize = ascii, detail = none, columnsize = 0)`,
      `create trigger memory_text_adds after insert on memory_entries begin
        insert into memory_text (rowid, terms) values (new.seq, new.terms); end`,
      `create trigger memory_text_drops after delete on memory_entries begin
        insert into memory_text (memory_text, rowid, terms) values ('delete', old.seq, old.terms); end`,
    ],
  },
  postgres: {
    serial: 'bigserial primary key',
    // Not `vector`, so that the schema is the same on a server without pgvector.
    floats: 'real[]',
    fullText: [
      `alter table memory_entries add lexemes tsvector
        generated always as (array_to_tsvector(string_to_array(terms, ' '))) stored`,
      // Each of a search's many look-ups would read the whole list of pending updates.
      'create index memory_text on memory_entries using gin (lexemes) with (fastupdate = off)',
    ],
  },
};

export async function memory(db: Kysely<unknown>, engine: 'sqlite' | 'postgres'): Promise<void> {
  const { serial, floats, fullText } = DIALECTS[engine];
  const statements = [
    'create table memory_documents (id text primary key, folder text not null, digest text not null)',
    'create table memory_backlog (run_id text primary key references runs (id) on delete cascade)',

    `create table memory_entries (
      seq ${serial},
      tenant text not null,
      space text not null,
      source text not null,
      scope text not null,
      ref text not null,
      digest text not null,
      note_id text,
      written_by text,
      run_id text references runs (id) on delete cascade,
      document_id text references memory_documents (id) on delete cascade,
      created_at bigint not null,
      updated_at bigint not null,
      embed_at bigint,
      embed_failures integer not null default 0,
      terms text not null,
      text text not null)`,
    'create index entries_by_space on memory_entries (space, seq)',
    'create unique index notes_by_id on memory_entries (note_id) where note_id is not null',
    'create index notes_by_tenant on memory_entries (tenant, seq) where note_id is not null',
    'create index notes_by_text on memory_entries (space, digest) where note_id is not null',
    'create index entries_by_run on memory_entries (run_id) where run_id is not null',
    'create index entries_by_document on memory_entries (document_id) where document_id is not null',
    'create index entries_to_embed on memory_entries (embed_at) where embed_at is not null',
    ...fullText,

    `create table memory_vectors (
      seq bigint not null references memory_entries (seq) on delete cascade,
      model text not null,
      space text not null,
      dimensions integer not null,
      embedding ${floats} not null,
      primary key (seq, model))`,
    'create index vectors_by_space on memory_vectors (space, model, dimensions, seq)',
  ];
  for (const statement of statements) await sql.raw(statement).execute(db);
}
