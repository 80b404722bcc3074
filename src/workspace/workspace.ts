import type { Environment, Mount } from '../domain/environment.js';
import type { WorkspaceState } from '../domain/workspace.js';
import type { Sandbox } from '../sandbox/sandbox.js';
import type { BlobBatch, Blobs } from '../store/blobs.js';
import type { Checkout, Resident } from './checkout.js';
import { limitCheck } from './limits.js';
import { WorkspaceError, requireKept } from './paths.js';
import { type Placed, Snapshot } from './snapshot.js';
import { DEFAULT_FILE_MODE } from './tree.js';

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
    if (this.checkout.isRestless) {
      await this.checkout.restore(this.#snapshot.tree, this.opening.signal);
      this.#snapshot = new Snapshot(
        this.blobs,
        await this.checkout.scan(this.environment, this.opening.signal),
      );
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

  /** The sandbox, with the current files in it, and `mounts` beside the agent's. Throws `SandboxUnavailable`. */
  async sandbox(mounts: Mount[] = []): Promise<Sandbox> {
    const environment = { ...this.environment, mounts: [...this.environment.mounts, ...mounts] };
    await this.checkout.conformTo(environment);
    await this.checkout.restore(this.#snapshot.tree, this.opening.signal);
    await this.checkout.restoreSkills(environment, this.opening.signal);
    return this.checkout.sandbox(environment);
  }

  makeHostDir(): Promise<string> {
    return this.checkout.makeHostDir();
  }

  /** What earlier calls of the thread have lodged here, and is still alive. */
  residents(): Map<string, Resident> {
    return this.checkout.residents();
  }

  /** Keeps `resident` for the thread's later calls, or with `undefined` closes the one of that name. */
  lodge(name: string, resident: Resident | undefined): Promise<void> {
    return this.checkout.lodge(name, resident);
  }

  /** What to record with the call's result. */
  async save(): Promise<WorkspaceState> {
    return { tree: (await this.files()).tree, volatile: this.checkout.volatile };
  }
}
