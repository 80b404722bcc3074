import { readFile, readdir, realpath, stat } from 'node:fs/promises';
import { extname, join, sep } from 'node:path';
import { stripVTControlCharacters } from 'node:util';
import { Injectable } from '@nestjs/common';
import { UndecodableText, decodeFile } from '../../../domain/decode.js';
import { serverOfDocuments } from '../../../domain/memory.js';
import { DEFAULT_TENANT } from '../../../domain/tenancy.js';
import { messageOf } from '../../../domain/text.js';
import { LiveConfig, Vault } from '../../../kernel/index.js';
import { MAX_PDF_BYTES, NO_TEXT, UnreadablePdf, readPdf } from '../../../platform/pdf/pdf.js';
import type { TenantSecrets } from '../../../platform/secrets/secrets.js';
import { Log } from '../../../platform/service/log.js';
import { Store } from '../../../platform/store/store.js';
import { Remote } from '../../remote/remote.js';
import { PAGE_BREAK, chunksOf, chunksOfPages } from '../chunks.js';
import { type Space, addEntries, digestOf, redactorOf } from '../entries.js';
import type { Owner, Source } from '../scope.js';
import { memorySettings } from '../settings.js';

const MAX_CHARS = 2 * 2 ** 20;
/** A resource does not say when it has changed, so each is read again this often. */
const REREAD_MS = 10 * 60_000;
const TEXT_FORMATS = '.md .markdown .mdx .txt .text .rst .adoc .org .csv .tsv .json .yaml .yml'.split(' ');
const MAX_FILE_BYTES = 2 * 2 ** 20;
/** A document is read whole, and nobody waits for it. */
const PDF_TIME_MS = 120_000;
const JSON_ESCAPE = /\\(?:u[\da-fA-F]{4}|["\\/bfnrt])/g;

/** Folders are the operator's: each is indexed once, for every tenant of the agents that list it. */
const spaceOf = (folder: string): Space => ({ tenant: DEFAULT_TENANT, source: 'document', scope: folder });

@Injectable()
export class Documents implements Source {
  /** What was last seen of each document, so that it is read only when it changes. A skipped one has no digest. */
  readonly #seen = new Map<string, { stamp: string; digest?: string }>();

  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly vault: Vault,
    private readonly remote: Remote,
    private readonly log: Log,
  ) {}

  spacesOf({ memory }: Owner): Space[] {
    return memory.documents.map(spaceOf);
  }

  /** Brings the index up to date. Several workers may run this at once. */
  async sync(signal: AbortSignal): Promise<void> {
    const { store, log } = this;
    const folders = new Map(Object.entries(memorySettings.of(this.live.current).documents));
    const rows = await store.db.selectFrom('memory_documents').selectAll().execute();
    const digests = new Map(rows.map(({ id, digest }) => [id, digest]));
    const gone = new Map(rows.map(({ id, folder }) => [id, folder]));
    for (const [folder, path] of folders) {
      const files = await this.#list(path).catch((error: unknown) => {
        log.warn(
          `memory.documents.${folder} cannot be read, so its index stays as it was: ${messageOf(error)}`,
        );
        for (const [id, of] of gone) if (of === folder) gone.delete(id);
        return [];
      });
      for (const file of files) {
        if (signal.aborted) return;
        const id = digestOf([folder, file.name]);
        gone.delete(id);
        const seen = this.#seen.get(id);
        if (seen?.stamp === file.stamp && seen.digest === digests.get(id)) continue;
        await this.#index(folder, id, file, signal).catch((error: unknown) => {
          if (!signal.aborted) log.warn(`${folder}/${file.name} could not be indexed: ${messageOf(error)}`);
        });
      }
    }
    for (const id of gone.keys()) await this.#remove(id);
  }

  async #list(entry: string): Promise<Document[]> {
    const server = serverOfDocuments(entry);
    if (!server) return listFolder(entry);
    const secrets = this.live.current.secrets.with(await this.vault.open(DEFAULT_TENANT));
    return listResources(this.remote, secrets, server);
  }

  async #index(folder: string, id: string, file: Document, signal: AbortSignal): Promise<void> {
    const ref = `${folder}/${file.name}`;
    const read = await file.read(signal);
    if ('skipped' in read) {
      this.log.warn(`${ref} is not indexed: ${read.skipped}`);
      await this.#remove(id);
      this.#seen.set(id, { stamp: file.stamp });
      return;
    }
    if (read.gaps) this.log.warn(`${ref} is indexed in part: ${read.gaps}`);
    const text = (await redactorOf(this.live, this.vault, DEFAULT_TENANT))(read.text);
    const digest = digestOf(text);
    const pieces = read.hasPages ? chunksOfPages(text) : chunksOf(text);
    const chunks = new Map(pieces.map((chunk) => [digestOf(chunk), chunk]));
    await this.store.transact(async (tx) => {
      const { db } = tx;
      await tx.lockName(`document ${id}`);
      await db
        .insertInto('memory_documents')
        .values({ id, folder, digest })
        .onConflict((conflict) => conflict.column('id').doUpdateSet({ digest }))
        .execute();
      const stored = await db
        .selectFrom('memory_entries')
        .select(['seq', 'digest'])
        .where('document_id', '=', id)
        .execute();
      // A piece that has not changed stays, and keeps the vector that was paid for.
      for (const entry of stored)
        if (!chunks.delete(entry.digest))
          await db.deleteFrom('memory_entries').where('seq', '=', entry.seq).execute();
      const added = [...chunks.values()].map((chunk) => ({ ref, document_id: id, text: chunk }));
      await addEntries(db, spaceOf(folder), added);
    });
    this.#seen.set(id, { stamp: file.stamp, digest });
  }

  async #remove(id: string): Promise<void> {
    await this.store.db.deleteFrom('memory_documents').where('id', '=', id).execute();
    this.#seen.delete(id);
  }
}

export interface Document {
  name: string;
  /** Changes whenever the content may have. */
  stamp: string;
  /** With `hasPages`, the text has a `PAGE_BREAK` between them. `gaps` says what of it could not be read. */
  read(
    signal: AbortSignal,
  ): Promise<{ text: string; hasPages?: boolean; gaps?: string } | { skipped: string }>;
}

/** An MCP server's resources, read with the operator's own secrets. */
async function listResources(
  remote: Remote,
  { get: secret, redact }: TenantSecrets,
  name: string,
): Promise<Document[]> {
  const server = await remote.mcpServerOf(name, { tenant: DEFAULT_TENANT, secret, redact, context: {} });
  const stamp = String(Math.floor(Date.now() / REREAD_MS));
  return (await server.resources()).map((uri) => ({
    name: uri,
    stamp,
    async read() {
      const text = await server.textOf(uri);
      return text.length > MAX_CHARS ? { skipped: `it has more than ${MAX_CHARS} characters` } : { text };
    },
  }));
}

/** Leaves out what is hidden, and links to a folder or to anything outside. Throws if a folder cannot be read. */
async function listFolder(folder: string): Promise<Document[]> {
  const root = await realpath(folder);
  const files: Document[] = [];
  const visit = async (prefix: string) => {
    for (const entry of await readdir(join(root, prefix), { withFileTypes: true })) {
      const name = prefix + entry.name;
      if (entry.name.startsWith('.')) continue;
      if (entry.isDirectory()) {
        await visit(`${name}/`);
        continue;
      }
      // The entry may be a dangling link, or have been deleted since the listing.
      const path = await realpath(join(root, name)).catch(() => '');
      const stats = path.startsWith(root + sep) ? await stat(path).catch(() => undefined) : undefined;
      if (stats?.isFile())
        files.push({
          name,
          read: (signal) =>
            /\.pdf$/i.test(name)
              ? readPdfDocument(path, stats.size, signal)
              : readDocument(name, path, stats.size),
          stamp: [stats.size, stats.ino, stats.mtimeMs, stats.ctimeMs].join(),
        });
    }
  };
  await visit('');
  return files;
}

/** Returns the file's text, or why it is skipped. */
async function readDocument(name: string, path: string, size: number): ReturnType<Document['read']> {
  const format = extname(name).toLowerCase();
  if (!TEXT_FORMATS.includes(format))
    return { skipped: `only these are read: ${TEXT_FORMATS.join(' ')} .pdf` };
  if (size > MAX_FILE_BYTES) return { skipped: `it has more than ${MAX_FILE_BYTES} bytes; split it` };
  try {
    const text = decodeFile(await readFile(path), 'it');
    return { text: stripVTControlCharacters(format === '.json' ? withoutEscapes(text) : text) };
  } catch (error) {
    if (error instanceof UndecodableText) return { skipped: error.message };
    throw error;
  }
}

async function readPdfDocument(
  path: string,
  size: number,
  signal: AbortSignal,
): ReturnType<Document['read']> {
  if (size > MAX_PDF_BYTES) return { skipped: `it has more than ${MAX_PDF_BYTES} bytes; split it` };
  try {
    const request = { maxChars: MAX_CHARS, timeMs: PDF_TIME_MS, signal };
    const { pageCount, pages } = await readPdf(await readFile(path), request);
    const text = pages.map((page) => page.text).join(PAGE_BREAK);
    if (pages.length < pageCount || text.length > MAX_CHARS)
      return { skipped: `it has more than ${MAX_CHARS} characters; split it` };
    const unread = pages.filter(({ kind }) => ['pictures', 'stamped', 'damaged'].includes(kind));
    if (!text.trim())
      return { skipped: `it has ${unread.some(({ kind }) => kind === 'pictures') ? NO_TEXT : 'no text'}` };
    const gaps =
      unread.length > 0 ? `${unread.length} of its ${pageCount} pages are scanned or damaged` : undefined;
    return { text, hasPages: true, gaps };
  } catch (error) {
    if (error instanceof UnreadablePdf) return { skipped: error.message };
    throw error;
  }
}

/** Many programs write every letter beyond ASCII as an escape, which no search would match. */
function withoutEscapes(json: string): string {
  return json.replace(JSON_ESCAPE, (escape) => String(JSON.parse(`"${escape}"`)));
}
