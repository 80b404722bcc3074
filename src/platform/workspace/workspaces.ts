import { randomUUID } from 'node:crypto';
import { statfsSync } from 'node:fs';
import { readdir } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { Environment, type Mount } from '../../domain/environment.js';
import { MAX_TIMER_MS, durationMs } from '../../domain/scalars.js';
import { messageOf } from '../../domain/text.js';
import type { WorkspaceState } from '../../domain/workspace.js';
import { type Finished, type SandboxCommand, execute } from '../sandbox/execute.js';
import type { Sandbox } from '../sandbox/sandbox.js';
import type { Sandboxes } from '../sandbox/sandboxes.js';
import type { SandboxSettings } from '../sandbox/settings.js';
import type { Log } from '../service/log.js';
import type { BlobBatch, Blobs } from '../store/blobs.js';
import { Checkout, type Resident } from './checkout.js';
import { removeTree } from './disk.js';
import { WorkspaceError, limitCheck, requireKept } from './paths.js';
import { type Placed, Snapshot } from './snapshot.js';
import { DEFAULT_FILE_MODE } from './tree.js';

/** With less free than this, code would most likely fail for no fault of its own. */
const MIN_FREE_BYTES = 32 * 1024 * 1024;

interface Slot {
  checkout: Checkout;
  /** What was last recorded from it. Undefined while an attempt holds it. */
  recorded?: WorkspaceState;
  idle?: NodeJS.Timeout;
}

export interface Lease {
  workspace: Workspace;
  /** What the thread had at its last step and has no longer. */
  lost: string[];
  /** Takes the state that was recorded, or nothing if the attempt's changes must be thrown away. */
  release(recorded: WorkspaceState | undefined): void;
}

/** This worker's cache of checkouts, one for each thread. */
export class Workspaces {
  readonly #slots = new Map<string, Slot>();
  readonly #resting = new Set<string>();
  readonly #dir: string;

  constructor(private readonly options: { blobs: Blobs; sandboxes: Sandboxes; cacheDir: string; log: Log }) {
    this.#dir = join(options.cacheDir, randomUUID());
  }

  get settings(): SandboxSettings {
    return this.options.sandboxes.settings;
  }

  async lease(threadId: string, opening: Opening): Promise<Lease> {
    const slot = this.#take(threadId, opening.state);
    await slot.checkout.conformTo(opening.environment);
    const present = new Set(slot.checkout.volatile.map(({ id }) => id));
    // On a cancel the code must stop at once, before anything else is tidied up.
    const discard = () => void this.#discard(threadId, slot);
    opening.signal.addEventListener('abort', discard);
    return {
      workspace: new Workspace(this.options.blobs, slot.checkout, opening),
      lost: opening.state.volatile.filter(({ id }) => !present.has(id)).map(({ what }) => what),
      release: (recorded) => {
        opening.signal.removeEventListener('abort', discard);
        if (!recorded || this.#slots.get(threadId) !== slot) return discard();
        slot.recorded = recorded;
        const idleMs = Math.min(durationMs(this.options.sandboxes.settings.idle_timeout), MAX_TIMER_MS);
        slot.idle = setTimeout(() => this.#rest(threadId, slot), idleMs).unref();
      },
    };
  }

  /** What a completed run leaves running stays for the thread's next run, until the idle timeout. */
  runEnded(threadId: string, hasCompleted: boolean): void {
    const slot = this.#slots.get(threadId);
    if (slot?.recorded && !(hasCompleted && slot.checkout.hasResidents)) this.#rest(threadId, slot);
  }

  forget(threadId: string): void {
    const slot = this.#slots.get(threadId);
    if (slot) void this.#discard(threadId, slot);
  }

  /** Whether the cache's disk has room. If it has not, the folders that are at rest are deleted first. */
  async hasRoom(): Promise<boolean> {
    const isFull = () => {
      const { bavail, bsize } = statfsSync(dirname(this.options.cacheDir));
      return bavail * bsize < MIN_FREE_BYTES;
    };
    if (!isFull()) return true;
    const resting = [...this.#slots].filter(([threadId]) => this.#resting.has(threadId));
    await Promise.all(resting.map(([threadId, slot]) => this.#discard(threadId, slot)));
    return !isFull();
  }

  /** Starts a sandbox with the real flags. Returns why that failed, if it did. */
  async probe(): Promise<string | undefined> {
    try {
      const { code, output } = await this.runApart(Environment.parse({}), { argv: ['bash', '-c', 'true'] });
      return code === 0 ? undefined : `The sandbox cannot run bash: ${output}`;
    } catch (error) {
      return messageOf(error);
    }
  }

  /** Runs one command in a sandbox of its own, with no files. */
  async runApart(environment: Environment, command: SandboxCommand): Promise<Finished> {
    const checkout = this.#newCheckout();
    try {
      return await execute(await checkout.sandbox(environment), command);
    } finally {
      checkout.close().catch(this.#warn);
    }
  }

  /** Deletes the folders of earlier processes, since we cannot know what they hold. */
  async removeLeftovers(): Promise<void> {
    const { cacheDir } = this.options;
    const paths = (await readdir(cacheDir).catch(() => [])).map((name) => join(cacheDir, name));
    for (const path of paths) if (path !== this.#dir) removeTree(path).catch(this.#warn);
  }

  /** Ends every sandbox. The folders are left for the next start to delete, so that a stop is quick. */
  async close(): Promise<void> {
    await Promise.all([...this.#slots.values()].map(({ checkout }) => checkout.rest()));
  }

  #take(threadId: string, state: WorkspaceState): Slot {
    const found = this.#slots.get(threadId);
    // If the thread has moved on elsewhere, or been undone, plain files can be brought into line. Live code cannot.
    const isUsable =
      found?.recorded &&
      (isDeepStrictEqual(found.recorded, { tree: state.addedTo ?? state.tree, volatile: state.volatile }) ||
        !(found.checkout.hasResidents || found.checkout.mayHaveChanged));
    if (found && !isUsable) void this.#discard(threadId, found);
    clearTimeout(found?.idle);
    this.#resting.delete(threadId);
    const slot: Slot = { checkout: isUsable ? found.checkout : this.#newCheckout() };
    this.#slots.set(threadId, slot);
    return slot;
  }

  #newCheckout(): Checkout {
    return new Checkout(this.options.blobs, this.options.sandboxes, this.#dir);
  }

  #rest(threadId: string, slot: Slot): void {
    const { cached_workspaces, keep_cached } = this.options.sandboxes.settings;
    clearTimeout(slot.idle);
    slot.idle = setTimeout(() => void this.#discard(threadId, slot), durationMs(keep_cached)).unref();
    slot.checkout.rest().catch(this.#warn);
    this.#resting.add(threadId);
    const [oldest = ''] = this.#resting;
    const evicted = this.#resting.size > cached_workspaces && this.#slots.get(oldest);
    if (evicted) void this.#discard(oldest, evicted);
  }

  #discard(threadId: string, slot: Slot): Promise<void> {
    clearTimeout(slot.idle);
    if (this.#slots.get(threadId) === slot) {
      this.#slots.delete(threadId);
      this.#resting.delete(threadId);
    }
    return slot.checkout.close().catch(this.#warn);
  }

  readonly #warn = (error: unknown) =>
    this.options.log.warn({ err: error }, 'could not clear up a workspace');
}

export interface Opening {
  state: WorkspaceState;
  environment: Environment;
  signal: AbortSignal;
}

/**
 * A thread's files, for one attempt at one tool call. Reads and edits work on the snapshot. A folder
 * is only brought up to date when code is to run, and only scanned when code has run.
 */
export class Workspace {
  readonly environment: Environment;
  #snapshot: Snapshot;

  constructor(
    readonly blobs: Blobs,
    private readonly checkout: Checkout,
    private readonly opening: Opening,
  ) {
    this.environment = opening.environment;
    this.#snapshot = new Snapshot(blobs, opening.state.tree);
  }

  /** The files as they are now. */
  async files(): Promise<Snapshot> {
    if (this.checkout.mayHaveChanged) {
      await this.checkout.restore(this.#snapshot.tree, this.opening.signal);
      const tree = await this.checkout.scan(this.environment, this.opening.signal);
      this.#snapshot = new Snapshot(this.blobs, tree);
    }
    return this.#snapshot;
  }

  /** Makes missing folders, follows links within the workspace, and keeps a file's mode. */
  async writeFile(path: string, content: Buffer): Promise<void> {
    const { names, entry } = await (await this.files()).resolve(path.toWellFormed());
    if (entry?.kind === 'dir') throw new WorkspaceError(`"${path}" is a folder, not a file.`);
    const mode = entry?.mode ?? DEFAULT_FILE_MODE;
    await this.place(async (batch) => ({
      names,
      entry: { kind: 'file', mode, ...(await batch.add(content)) },
    }));
  }

  /** Puts an entry into the snapshot that `files` last returned. */
  place(make: (batch: BlobBatch) => Promise<Placed>): Promise<void> {
    return this.#change(async (batch) => {
      const placed = await make(batch);
      requireKept(placed.names, this.environment.snapshot_exclude);
      return (await this.#snapshot.with(batch, [placed])).tree;
    });
  }

  /** Puts another tree in place of the files as they are now. */
  async replace(make: (batch: BlobBatch, tree: string) => Promise<string>): Promise<void> {
    const { tree } = await this.files();
    await this.#change((batch) => make(batch, tree));
  }

  async #change(make: (batch: BlobBatch) => Promise<string>): Promise<void> {
    const { mode, limits } = this.environment;
    if (mode === 'plan') throw new WorkspaceError('In plan mode the workspace is read-only.');
    const changed = new Snapshot(this.blobs, await this.blobs.write(make));
    limitCheck(limits)(await changed.totals());
    this.#snapshot = changed;
  }

  /**
   * The sandbox, with the current files in it, `mounts` beside the agent's, and `replaced` in place of the agent's.
   * Neither outlasts this call. Throws `SandboxUnavailable`.
   */
  async sandbox(mounts: Mount[] = [], replaced?: Pick<Environment, 'network' | 'env'>): Promise<Sandbox> {
    const environment = { ...this.environment, ...replaced, mounts: [...this.environment.mounts, ...mounts] };
    await this.checkout.conformTo(environment);
    await this.checkout.restore(this.#snapshot.tree, this.opening.signal);
    await this.checkout.restoreSkills(environment, this.opening.signal);
    return this.checkout.sandbox(environment);
  }

  makeHostDir(): Promise<string> {
    return this.checkout.makeHostDir();
  }

  /** Returns the residents that the thread's earlier calls left here, and that are still alive. */
  residents(): Map<string, Resident> {
    return this.checkout.residents();
  }

  /** Keeps `resident` for the thread's later calls, or with `undefined` closes the one of that name. */
  setResident(name: string, resident: Resident | undefined): Promise<void> {
    return this.checkout.setResident(name, resident);
  }

  /** What to record with the call's result. */
  async save(): Promise<WorkspaceState> {
    return { tree: (await this.files()).tree, volatile: this.checkout.volatile };
  }
}
