import { serverOfDocuments } from '../../domain/memory.js';
import { DEFAULT_TENANT } from '../../domain/tenancy.js';
import { messageOf } from '../../domain/text.js';
import type { Foundation } from '../../runs/services.js';
import { chunksOf } from '../chunks.js';
import { type Space, addEntries, digestOf, redactorOf } from '../entries.js';
import type { Owner } from '../scope.js';
import { listFolder, readDocument } from './folder.js';
import { type Document, listResources } from './resources.js';
import type { Source } from './source.js';

/** Folders are the operator's: each is indexed once, for every tenant of the agents that list it. */
const spaceOf = (folder: string): Space => ({ tenant: DEFAULT_TENANT, source: 'document', scope: folder });

export class Documents implements Source {
  /** By document, so that a file is read only when it changes. One that was skipped has no digest. */
  readonly #seen = new Map<string, { stamp: string; digest?: string }>();

  constructor(private readonly services: Foundation) {}

  spacesOf({ memory }: Owner): Space[] {
    return memory.documents.map(spaceOf);
  }

  async sync(signal: AbortSignal): Promise<void> {
    const { store, config, log } = this.services;
    const folders = new Map(Object.entries(config.file.memory.documents));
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
        await this.#index(folder, id, file).catch((error: unknown) =>
          log.warn(`${folder}/${file.name} could not be indexed: ${messageOf(error)}`),
        );
      }
    }
    for (const id of gone.keys()) await this.#remove(id);
  }

  async #list(entry: string): Promise<Document[]> {
    const server = serverOfDocuments(entry);
    if (server) return listResources(this.services, server);
    return (await listFolder(entry)).map((file) => ({ ...file, read: () => readDocument(file) }));
  }

  async #index(folder: string, id: string, file: Document): Promise<void> {
    const ref = `${folder}/${file.name}`;
    const read = await file.read();
    if ('skipped' in read) {
      this.services.log.warn(`${ref} is not indexed: ${read.skipped}`);
      await this.#remove(id);
      this.#seen.set(id, { stamp: file.stamp });
      return;
    }
    const text = (await redactorOf(this.services, DEFAULT_TENANT))(read.text);
    const digest = digestOf(text);
    const chunks = new Map(chunksOf(text).map((chunk) => [digestOf(chunk), chunk]));
    await this.services.store.transact(async (tx) => {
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
      await addEntries(
        db,
        spaceOf(folder),
        [...chunks.values()].map((chunk) => ({ ref, document_id: id, text: chunk })),
      );
    });
    this.#seen.set(id, { stamp: file.stamp, digest });
  }

  async #remove(id: string): Promise<void> {
    await this.services.store.db.deleteFrom('memory_documents').where('id', '=', id).execute();
    this.#seen.delete(id);
  }
}
