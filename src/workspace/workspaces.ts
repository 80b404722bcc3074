import { randomUUID } from 'node:crypto';
import { statfsSync } from 'node:fs';
import { readdir } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import type { Logger } from 'pino';
import { Environment } from '../domain/environment.js';
import { MAX_TIMER_MS, durationMs } from '../domain/scalars.js';
import { messageOf } from '../domain/text.js';
import type { WorkspaceState } from '../domain/workspace.js';
import { execute } from '../sandbox/execute.js';
import type { Sandboxes } from '../sandbox/sandboxes.js';
import type { Blobs } from '../store/blobs.js';
import { Checkout } from './checkout.js';
import { removeTree } from './remove.js';
import { type Opening, Workspace } from './workspace.js';

/** With less free than this, code would most likely fail for no fault of its own. */
const MIN_FREE_BYTES = 32 * 1024 * 1024;

interface Slot {
  checkout: Checkout;
  /** What was last recorded from it. Undefined while an attempt holds it. */
  recorded: WorkspaceState | undefined;
  idle: NodeJS.Timeout | undefined;
}

export interface Lease {
  workspace: Workspace;
  /** What the thread had at its last step and has no longer. */
  lost: string[];
  /** With the state that was recorded, or with none if the attempt's changes must be thrown away. */
  release(recorded: WorkspaceState | undefined): void;
}

/** This worker's cache of checkouts, one for each thread. */
export class Workspaces {
  readonly #slots = new Map<string, Slot>();
  readonly #resting = new Set<string>();
  readonly #dir: string;

  constructor(
    private readonly options: { blobs: Blobs; sandboxes: Sandboxes; cacheDir: string; log: Logger },
  ) {
    this.#dir = join(options.cacheDir, randomUUID());
  }

  async lease(threadId: string, opening: Opening): Promise<Lease> {
    const slot = this.#take(threadId, opening.state);
    await slot.checkout.conformTo(opening.environment);
    const present = new Set(slot.checkout.volatile.map(({ id }) => id));
    // At once: on a cancel, the code must stop before anything else has been tidied up.
    const discard = () => void this.#discard(threadId, slot);
    opening.signal.addEventListener('abort', discard);
    return {
      workspace: new Workspace(this.options.blobs, slot.checkout, opening),
      lost: opening.state.volatile.filter(({ id }) => !present.has(id)).map(({ what }) => what),
      release: (recorded) => {
        opening.signal.removeEventListener('abort', discard);
        if (!recorded || this.#slots.get(threadId) !== slot) return discard();
        slot.recorded = recorded;
        slot.idle = setTimeout(
          () => this.#rest(threadId, slot),
          Math.min(durationMs(this.options.sandboxes.settings.idle_timeout), MAX_TIMER_MS),
        ).unref();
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
    const checkout = this.#newCheckout();
    try {
      const { code, output } = await execute(await checkout.sandbox(Environment.parse({})), {
        argv: ['bash', '-c', 'true'],
      });
      return code === 0 ? undefined : `The sandbox cannot run bash: ${output}`;
    } catch (error) {
      return messageOf(error);
    } finally {
      this.#inBackground(checkout.close());
    }
  }

  /** Nothing vouches for the folders of an earlier process. */
  async removeLeftovers(): Promise<void> {
    const { cacheDir } = this.options;
    const paths = (await readdir(cacheDir).catch(() => [])).map((name) => join(cacheDir, name));
    for (const path of paths) if (path !== this.#dir) this.#inBackground(removeTree(path));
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
        !(found.checkout.hasResidents || found.checkout.isRestless));
    if (found && !isUsable) void this.#discard(threadId, found);
    clearTimeout(found?.idle);
    this.#resting.delete(threadId);
    const slot = {
      checkout: isUsable ? found.checkout : this.#newCheckout(),
      recorded: undefined,
      idle: undefined,
    };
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
    this.#inBackground(slot.checkout.rest());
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

  #inBackground(work: Promise<void>): void {
    work.catch(this.#warn);
  }

  readonly #warn = (error: unknown) =>
    this.options.log.warn({ err: error }, 'could not clear up a workspace');
}
