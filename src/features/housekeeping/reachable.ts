import { setImmediate } from 'node:timers/promises';
import type { TranscriptEntry } from '../../domain/transcript.js';
import { EMPTY_TREE, type WorkspaceState } from '../../domain/workspace.js';
import { BlobMissing, type Blobs } from '../../platform/store/blobs.js';
import { type Db, type Stored, unpack } from '../../platform/store/tables.js';
import { referencesOf } from '../../platform/workspace/tree.js';

const ROWS_PER_READ = 100;
const NODES_AT_ONCE = 16;
const STEP_COLUMNS = ['workspace', 'images', 'compacted', 'whole_blob'] as const;

/** Every blob that some row refers to, or that such a blob does. A column that gets a hash must be added here. */
export class Reachable {
  readonly files = new Set<string>();
  /** Tree nodes are kept apart from files, since a file may have the same bytes as a node. */
  readonly nodes = new Set<string>();
  readonly definitions = new Set<string>();
  readonly missing: string[] = [];
  readonly #unread: string[] = [];

  private constructor(
    private readonly db: Db,
    private readonly blobs: Blobs,
    private readonly signal: AbortSignal | undefined,
  ) {}

  static async find(db: Db, blobs: Blobs, signal?: AbortSignal): Promise<Reachable> {
    const found = new Reachable(db, blobs, signal);
    // Threads are read oldest first and to the end, since a fork or a replay copies references into a newer one.
    for (let after: string | undefined = ''; after !== undefined;) after = await found.#threadsAfter(after);
    for (const { tree } of await db.selectFrom('installed_skills').select('tree').execute())
      found.#tree(tree);
    await found.#readNodes();
    return found;
  }

  has(hash: string): boolean {
    return this.files.has(hash) || this.nodes.has(hash);
  }

  async #threadsAfter(after: string): Promise<string | undefined> {
    const threads = await this.db
      .selectFrom('threads')
      .select(['id', 'starts_from', 'inherited'])
      .where('id', '>', after)
      .orderBy('id')
      .limit(ROWS_PER_READ)
      .execute();
    if (threads.length === 0) return undefined;
    for (const { starts_from, inherited } of threads) {
      this.#workspace(starts_from);
      this.#transcript(inherited);
    }
    const ids = threads.map(({ id }) => id);
    const runs = await this.db.selectFrom('runs').select('id').where('thread_id', 'in', ids).execute();
    for (let from = 0; from < runs.length; from += ROWS_PER_READ)
      await this.#runs(runs.slice(from, from + ROWS_PER_READ).map(({ id }) => id));
    return ids.at(-1);
  }

  async #runs(ids: string[]): Promise<void> {
    const { db } = this;
    const runs = await db
      .selectFrom('runs')
      .innerJoin('run_requests', 'run_id', 'runs.id')
      .select(['runs.tenant', 'definition_hash', 'base_workspace', 'workspace', 'entry'])
      .where('runs.id', 'in', ids)
      .execute();
    for (const run of runs) {
      [run.base_workspace, run.workspace].forEach((state) => this.#workspace(state));
      this.#files(unpack(run.entry)?.uploads);
      await this.#definition(run.tenant, run.definition_hash);
    }
    const steps = await db
      .selectFrom('steps')
      .select(STEP_COLUMNS)
      .where('run_id', 'in', ids)
      .where((eb) => eb.or(STEP_COLUMNS.map((column) => eb(column, 'is not', null))))
      .execute();
    for (const { workspace, images, compacted, whole_blob } of steps) {
      this.#files(whole_blob && [unpack(whole_blob)]);
      this.#workspace(workspace);
      this.#files(unpack(images));
      this.#transcript(compacted);
    }
    const messages = db
      .selectFrom('messages')
      .select('images')
      .where('run_id', 'in', ids)
      .where('images', 'is not', null);
    for (const { images } of await messages.execute()) this.#files(unpack(images));
    await this.#readNodes();
  }

  async #definition(tenant: string, hash: string): Promise<void> {
    if (this.definitions.has(`${tenant} ${hash}`)) return;
    this.definitions.add(`${tenant} ${hash}`);
    const row = await this.db
      .selectFrom('definitions')
      .select('definition')
      .where((eb) => eb.and({ tenant, hash }))
      .executeTakeFirst();
    const definition = row && unpack(row.definition);
    this.#tree(definition?.skills?.tree);
    this.#tree(definition?.environment.skills);
  }

  #workspace(stored: Stored<WorkspaceState> | null): void {
    const state = unpack(stored);
    this.#tree(state?.tree);
    this.#tree(state?.addedTo);
  }

  #transcript(stored: Stored<TranscriptEntry[]> | null): void {
    for (const entry of unpack(stored) ?? [])
      for (const { images } of entry.role === 'user' ? [entry] : entry.results) this.#files(images);
  }

  #files(blobs: { hash: string }[] | null | undefined): void {
    for (const { hash } of blobs ?? []) this.files.add(hash);
  }

  #tree(hash: string | undefined): void {
    if (hash === undefined || hash === EMPTY_TREE || this.nodes.has(hash)) return;
    this.nodes.add(hash);
    this.#unread.push(hash);
  }

  async #readNodes(): Promise<void> {
    // SQLite answers at once, so nothing else would get a turn.
    await setImmediate(undefined, { signal: this.signal });
    while (this.#unread.length > 0) {
      this.signal?.throwIfAborted();
      await Promise.all(this.#unread.splice(-NODES_AT_ONCE).map((hash) => this.#readNode(hash)));
    }
  }

  async #readNode(hash: string): Promise<void> {
    try {
      const { trees, files } = await referencesOf(this.blobs, hash);
      for (const tree of trees) this.#tree(tree);
      for (const file of files) this.files.add(file);
    } catch (error) {
      if (!(error instanceof BlobMissing)) throw error;
      this.missing.push(hash);
    }
  }
}
