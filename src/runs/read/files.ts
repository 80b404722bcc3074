import type { Readable } from 'node:stream';
import { type Page, pageOf } from '../../domain/page.js';
import { Refusal } from '../../domain/refusal.js';
import type {
  DiffQuery,
  FileChange,
  FileInfo,
  FileListQuery,
  FilePageQuery,
  WorkspaceState,
} from '../../domain/workspace.js';
import type { Store } from '../../store/store.js';
import { unpack } from '../../store/stored.js';
import type { Db, RunRow } from '../../store/tables.js';
import { archiveOf } from '../../workspace/archive.js';
import { artifactsOf, changesOf, describeEntry } from '../../workspace/describe.js';
import { WorkspaceError } from '../../workspace/paths.js';
import { Snapshot } from '../../workspace/snapshot.js';
import { lastStepOf } from '../journal.js';
import { findRun } from './runs.js';

/** The state after `step`: that of the last step up to it that recorded one. */
export async function workspaceAt(db: Db, run: RunRow, step: number | undefined): Promise<WorkspaceState> {
  if (step === undefined) return unpack(run.workspace);
  const steps = db.selectFrom('steps').where('run_id', '=', run.id);
  const last = await lastStepOf(db, run.id);
  if (step > last) throw Refusal.ofField('step', `${run.id} has ${last} steps`);
  const recorded = await steps
    .select('workspace')
    .where('step', '<=', step)
    .where('workspace', 'is not', null)
    .orderBy('step', 'desc')
    .limit(1)
    .executeTakeFirst();
  return unpack(recorded?.workspace ?? run.base_workspace);
}

/** A run's files, at any of its steps. */
export class RunFiles {
  private constructor(
    private readonly store: Store,
    private readonly run: RunRow,
  ) {}

  static async of(store: Store, tenant: string, runId: string): Promise<RunFiles> {
    return new RunFiles(store, await findRun(store.db, tenant, runId));
  }

  async list({ step, path, ...paging }: FileListQuery): Promise<Page<FileInfo>> {
    const files = await this.#at(step);
    const folder = await files.folder(path).catch(notFound);
    return pageFrom(paging, async function* (after) {
      for await (const { names, entry } of files.walk(folder, after)) yield describeEntry(names, entry);
    });
  }

  async open(
    path: string,
    step: number | undefined,
  ): Promise<{ name: string; size: number; hash: string; bytes: Readable }> {
    const { names, entry } = await (await this.#at(step)).file(path).catch(notFound);
    return {
      name: names.at(-1) ?? '',
      size: entry.size,
      hash: entry.hash,
      bytes: this.store.blobs.stream(entry.hash),
    };
  }

  async archive(step: number | undefined): Promise<Readable> {
    return archiveOf(await this.#at(step), new Date(this.run.created_at));
  }

  async artifacts({ step, ...paging }: FilePageQuery): Promise<Page<FileInfo>> {
    const [start, files] = [await this.#at(0), await this.#at(step)];
    return pageFrom(paging, (after) => artifactsOf(start, files, after));
  }

  async diff({ from, step, ...paging }: DiffQuery): Promise<Page<FileChange>> {
    const [earlier, later] = [await this.#at(from), await this.#at(step)];
    return pageFrom(paging, (after) => changesOf(earlier, later, after));
  }

  async #at(step: number | undefined): Promise<Snapshot> {
    return new Snapshot(this.store.blobs, (await workspaceAt(this.store.db, this.run, step)).tree);
  }
}

/** The cursor is the last path, as UTF-16, since a name need not be valid Unicode. */
async function pageFrom<T extends { path: string }>(
  { limit, cursor }: Pick<FilePageQuery, 'limit' | 'cursor'>,
  itemsAfter: (names: string[]) => AsyncIterable<T>,
): Promise<Page<T>> {
  const items: T[] = [];
  for await (const item of itemsAfter(
    cursor ? Buffer.from(cursor, 'base64url').toString('utf16le').split('/') : [],
  )) {
    if (items.push(item) > limit) break;
  }
  return pageOf(items, limit, ({ path }) => Buffer.from(path, 'utf16le').toString('base64url'));
}

function notFound(error: unknown): never {
  throw error instanceof WorkspaceError ? new Refusal('not_found', error.message) : error;
}
