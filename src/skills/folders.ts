import { readdir, realpath } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { LRUCache } from 'lru-cache';
import { Limits } from '../domain/environment.js';
import type { Blobs } from '../store/blobs.js';
import type { Known } from '../workspace/known.js';
import { WorkspaceTooLarge } from '../workspace/limits.js';
import { WorkspaceError } from '../workspace/paths.js';
import { scanFolder } from '../workspace/scan.js';
import type { DirEntry } from '../workspace/tree.js';
import { SkillError } from './frontmatter.js';
import { type Skill, manifestAmong, readSkill } from './skill.js';

/** Collections group their skills, as in `documents/pdf/SKILL.md`. */
const MAX_DEPTH = 3;
const AT_ONCE = 16;
const SCAN = {
  limits: Limits.parse({ workspace: '50MB', files: 5000 }),
  snapshot_exclude: ['.git', '.venv', '__pycache__'],
};
const REASON_BY_CODE: Record<string, string> = {
  ENOENT: 'there is no such folder',
  ENOTDIR: 'it is not a folder',
  ELOOP: 'it is a loop of links',
  EACCES: 'the service may not read it',
};

/** `location` starts at the listed folder, so that it tells a tenant nothing of the host. */
export type Found = { location: string } & ({ skill: Skill } | { skill?: undefined; reason: string });

/** Reads the skills on this host's disk into the blob store. A file that has not changed costs one `lstat`. */
export class SkillFolders {
  readonly #known = new LRUCache<string, Known>({ max: 20_000 });

  constructor(private readonly blobs: Blobs) {}

  read(root: string): Promise<Found[]> {
    return this.#search(root, basename(root), 0);
  }

  async snapshot(folder: string): Promise<DirEntry> {
    // Installers link skills into place, and a scan follows no link.
    const path = await realpath(folder);
    const { root } = await scanFolder(this.blobs, path, { ...SCAN, known: this.#known.get(path) });
    this.#known.set(path, root);
    return root.entry;
  }

  async #search(path: string, location: string, depth: number): Promise<Found[]> {
    try {
      const entries = await readdir(path, { withFileTypes: true });
      const hasManifest = manifestAmong(entries.map(({ name }) => name)) !== undefined;
      if (hasManifest && depth > 0) {
        const { hash } = await this.snapshot(path);
        return [{ location, skill: await readSkill(this.blobs, hash, basename(path)) }];
      }
      // It may hold the config, keys and data too, which must not reach a sandbox.
      if (hasManifest)
        throw new SkillError('it is a skill itself; under `skills`, list the folder that holds it');

      const names = entries
        .filter((entry) => depth < MAX_DEPTH && (entry.isDirectory() || entry.isSymbolicLink()))
        .map(({ name }) => name)
        .filter((name) => !name.startsWith('.') && name !== 'node_modules')
        .sort();
      const found: Found[] = [];
      for (let from = 0; from < names.length; from += AT_ONCE) {
        const searches = names
          .slice(from, from + AT_ONCE)
          .map((name) => this.#search(join(path, name), `${location}/${name}`, depth + 1));
        found.push(...(await Promise.all(searches)).flat());
      }
      return found.length === 0 && depth === 1 ? [{ location, reason: 'the folder has no SKILL.md' }] : found;
    } catch (error) {
      return [{ location, reason: reasonOf(error) }];
    }
  }
}

/** Rethrows what is no fault of the folder's, such as a full disk: a run must not lose a skill to that. */
function reasonOf(error: unknown): string {
  if (error instanceof WorkspaceTooLarge)
    return `a skill may have at most ${SCAN.limits.workspace} and ${SCAN.limits.files} files`;
  if (error instanceof SkillError || error instanceof WorkspaceError) return error.message;
  const reason = REASON_BY_CODE[(error as NodeJS.ErrnoException).code ?? ''];
  if (reason) return reason;
  throw error;
}
