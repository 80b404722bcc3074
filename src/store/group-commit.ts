import { messageOf } from '../domain/text.js';
import { StorageFault } from './faults.js';

/**
 * Gets commits onto the disk, all that have been made so far with one sync.
 * `written` is a count that grows with each write.
 */
export class GroupCommit {
  /** A process that was killed may have left commits unsynced. */
  #synced = -1;
  #syncing: Promise<void> | undefined;

  constructor(
    private readonly written: () => number,
    private readonly sync: () => Promise<void>,
  ) {}

  /** Resolves once all that had been written when it was called is on the disk. */
  async durable(): Promise<void> {
    for (const wanted = this.written(); this.#synced < wanted;) await (this.#syncing ??= this.#syncAll());
  }

  /** After a failure the system may drop the pages and report the next sync as good, so none is tried. */
  async #syncAll(): Promise<void> {
    const covered = this.written();
    await this.sync().catch((cause: unknown) => {
      const message = `The database could not be synced to its disk (${messageOf(cause)}). See to the disk, and restart the service.`;
      throw new StorageFault('storage_unavailable', message, { cause });
    });
    this.#synced = covered;
    this.#syncing = undefined;
  }
}
