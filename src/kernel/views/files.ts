import type { Readable } from 'node:stream';
import { type Page, pageOf } from '../../domain/page.js';
import { Refusal } from '../../domain/refusal.js';
import type {
  DiffQuery,
  FileChange,
  FileInfo,
  FileListQuery,
  FilePageQuery,
} from '../../domain/workspace.js';
import type { Store } from '../../platform/store/store.js';
import { type RunRow, unpack } from '../../platform/store/tables.js';
import { archiveOf } from '../../platform/workspace/archive.js';
import { artifactsOf, changesOf, describeEntry } from '../../platform/workspace/describe.js';
import { WorkspaceError } from '../../platform/workspace/paths.js';
import { type Difference, Snapshot } from '../../platform/workspace/snapshot.js';
import { type Comparison, givenFiles, sortedDifferences } from '../../platform/workspace/work.js';
import { findRun, workspaceAt } from '../journal/runs.js';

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
    const comparison = await this.#compare(0, step);
    return pageFrom(paging, (after) => artifactsOf(comparison, after));
  }

  async diff({ from, step, fold, path, ...paging }: DiffQuery): Promise<Page<FileChange>> {
    const comparison = await this.#compare(from, step);
    const { earlier, later } = comparison;
    const within = path?.split('/').filter((name) => name !== '' && name !== '.');
    const isOnPath = ({ names }: Difference) =>
      within?.every((name, depth) => name === (names[depth] ?? name)) ?? true;
    const differencesAfter = (after: string[]) =>
      fold && !within ? sortedDifferences(comparison, after) : earlier.differences(later, after, isOnPath);
    return pageFrom(paging, (after) => changesOf(later.blobs, differencesAfter(after)));
  }

  async #compare(from: number, step: number | undefined): Promise<Comparison> {
    const given = givenFiles(this.store.blobs, unpack(this.run.base_workspace));
    return { earlier: await this.#at(from), later: await this.#at(step), given };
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
