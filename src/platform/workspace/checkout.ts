import { randomUUID } from 'node:crypto';
import { existsSync } from 'node:fs';
import { chmod, mkdir, mkdtemp } from 'node:fs/promises';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import type { Environment } from '../../domain/environment.js';
import { EMPTY_TREE, type WorkspaceState } from '../../domain/workspace.js';
import type { Sandbox } from '../sandbox/sandbox.js';
import { type Sandboxes, placesIn } from '../sandbox/sandboxes.js';
import type { Blobs } from '../store/blobs.js';
import { type Known, removeTree } from './disk.js';
import { restoreFolder } from './restore.js';
import { scanFolder } from './scan.js';
import { DEFAULT_DIR_MODE, contentsOf } from './tree.js';

const LEFT_OUT_NAMED = 5;

/** Something that lives between a thread's steps, and that no snapshot holds: a kernel, a process, a page. */
export interface Resident {
  /** What to call it in telling the model that it was lost: "the notebook's kernel, with its variables". */
  what: string;
  /** Returns false once the sandbox or browser that held it has gone. */
  isAlive(): boolean;
  close(): unknown;
}

/** A thread's files on this worker's disk, with the sandbox around them. It is only ever a cache. */
export class Checkout {
  readonly #root: string;
  readonly #residents = new Map<string, { id: string; resident: Resident }>();
  #dir: { id: string; path: string } | undefined;
  #known: Known | undefined;
  #knownSkills: Known | undefined;
  #leftOut: string[] = [];
  #sandbox: Sandbox | undefined;
  #isClosed = false;
  /** Code has been running since the last scan began. */
  mayHaveChanged = false;

  constructor(
    private readonly blobs: Blobs,
    private readonly sandboxes: Sandboxes,
    cacheDir: string,
  ) {
    this.#root = join(cacheDir, randomUUID());
  }

  get hasResidents(): boolean {
    return this.#residents.size > 0;
  }

  get volatile(): WorkspaceState['volatile'] {
    const alive = [...this.#residents.values()].filter(({ resident }) => resident.isAlive());
    const what = `the folders that snapshots leave out, which must be built again (${this.#leftOut.slice(0, LEFT_OUT_NAMED).join(', ')})`;
    const dir = this.#dir;
    const leftOut = dir && this.#leftOut.length > 0 ? [{ id: dir.id, what }] : [];
    const hasPackages = dir && existsSync(join(placesIn(dir.path).scratch, 'home', '.local', 'lib'));
    if (hasPackages)
      leftOut.push({ id: `${dir.id}/home`, what: 'the packages that pip installed under HOME' });
    return [...alive.map(({ id, resident }) => ({ id, what: resident.what })), ...leftOut];
  }

  residents(): Map<string, Resident> {
    const alive = [...this.#residents].filter(([, { resident }]) => resident.isAlive());
    return new Map(alive.map(([name, { resident }]) => [name, resident]));
  }

  async setResident(name: string, resident: Resident | undefined): Promise<void> {
    const earlier = this.#residents.get(name);
    this.#residents.delete(name);
    if (resident) this.#residents.set(name, { id: randomUUID(), resident });
    await earlier?.resident.close();
    if (this.#isClosed) await this.rest();
  }

  /** A sandbox that was started under other settings, such as another mode, must not go on. */
  async conformTo(environment: Environment): Promise<void> {
    const started = this.#sandbox?.environment;
    // Skills are changed in place, so that an edit to one does not cost every thread its processes.
    if (started && !isDeepStrictEqual({ ...started, skills: null }, { ...environment, skills: null }))
      await this.#closeSandbox();
  }

  /** Brings the folder that code reads skills from into line with a run's. */
  async restoreSkills({ skills: tree = EMPTY_TREE }: Environment, signal: AbortSignal): Promise<void> {
    const known = this.#knownSkills;
    if (tree === contentsOf(known?.entry)) return;
    const dir = await this.#ensureDir();
    const { skills } = placesIn(dir);
    try {
      await mkdir(skills, { recursive: true });
      this.#knownSkills = await restoreFolder(this.blobs, skills, tree, { known, trash: dir, signal });
    } catch (error) {
      // A half-restored folder matches no tree.
      await this.#dropDir();
      throw error;
    }
  }

  async sandbox(environment: Environment): Promise<Sandbox> {
    if (!this.#sandbox?.isAlive) {
      await this.#closeSandbox();
      this.#sandbox = await this.sandboxes.start(await this.#ensureDir(), environment);
    }
    if (this.#isClosed) await this.close();
    await this.#reopenedFolder();
    this.mayHaveChanged ||= environment.mode !== 'plan';
    if (!this.#sandbox) throw new Error('The workspace was taken over by another attempt.');
    return this.#sandbox;
  }

  async restore(tree: string, signal: AbortSignal): Promise<void> {
    if (this.#known?.entry.kind === 'dir' && this.#known.entry.hash === tree) return;
    const dir = await this.#ensureDir();
    const known = this.#known;
    try {
      this.#known = await this.#pausedIfNeeded(() =>
        restoreFolder(this.blobs, placesIn(dir).workspace, tree, { known, trash: dir, signal }),
      );
    } catch (error) {
      // A half-restored folder matches no snapshot. If running code caused the failure, a fresh folder will work.
      await this.#dropDir();
      if (!known || signal.aborted) throw error;
      await this.restore(tree, signal);
    }
  }

  async scan(environment: Environment, signal: AbortSignal): Promise<string> {
    const folder = await this.#reopenedFolder();
    const isBusy = this.#sandbox?.isBusy ?? false;
    const { root, leftOut } = await this.#pausedIfNeeded(() =>
      scanFolder(this.blobs, folder, { ...environment, known: this.#known, isBusy, signal }),
    );
    // The flag is cleared only now, since after a failed scan the folder still holds unsaved changes.
    this.mayHaveChanged = isBusy;
    this.#known = root;
    this.#leftOut = leftOut;
    return root.entry.hash;
  }

  /** A scratch folder that no sandbox sees, and that goes with the rest of the cache. */
  async makeHostDir(): Promise<string> {
    return mkdtemp(join(await this.#ensureDir(), 'host-'));
  }

  /** Ends all that runs, and keeps the files. */
  async rest(): Promise<void> {
    const residents = [...this.#residents.values()];
    this.#residents.clear();
    await Promise.allSettled(residents.map(async ({ resident }) => await resident.close()));
    await this.#closeSandbox();
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await this.rest();
    await removeTree(this.#root);
  }

  async #ensureDir(): Promise<string> {
    if (this.#isClosed) throw new Error('The workspace was taken over by another attempt.');
    if (!this.#dir) {
      const id = randomUUID();
      await mkdir(placesIn(join(this.#root, id)).workspace, { recursive: true });
      this.#dir = { id, path: join(this.#root, id) };
    }
    return this.#dir.path;
  }

  /** The workspace's own mode is in no snapshot, and code could otherwise lock itself out for good. */
  async #reopenedFolder(): Promise<string> {
    const { workspace } = placesIn(await this.#ensureDir());
    await chmod(workspace, DEFAULT_DIR_MODE);
    return workspace;
  }

  async #dropDir(): Promise<void> {
    await this.#closeSandbox();
    this.#dir = this.#known = this.#knownSkills = undefined;
    this.#leftOut = [];
    this.mayHaveChanged = false;
    await removeTree(this.#root);
  }

  async #closeSandbox(): Promise<void> {
    const sandbox = this.#sandbox;
    await sandbox?.close();
    if (this.#sandbox === sandbox) this.#sandbox = undefined;
  }

  #pausedIfNeeded<T>(work: () => Promise<T>): Promise<T> {
    return this.#sandbox ? this.#sandbox.pausedIfNeeded(work) : work();
  }
}
