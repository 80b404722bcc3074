import { existsSync } from 'node:fs';
import { readFile, readdir, realpath, stat } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { LRUCache } from 'lru-cache';
import { Limits } from '../../domain/environment.js';
import { tendsToHoldSecrets } from '../../domain/redaction.js';
import { PACKAGE_DIR } from '../../platform/service/process.js';
import type { Blobs } from '../../platform/store/blobs.js';
import type { Known } from '../../platform/workspace/disk.js';
import { WorkspaceError, WorkspaceTooLarge } from '../../platform/workspace/paths.js';
import { scanFolder } from '../../platform/workspace/scan.js';
import { type Placed, Snapshot } from '../../platform/workspace/snapshot.js';
import { DEFAULT_FILE_MODE, type DirEntry } from '../../platform/workspace/tree.js';
import { type Skill, SkillError, manifestAmong, readSkill } from './skill.js';

/** Collections group their skills, as in `skills/.curated/pdf` or `plugins/office/skills/pdf`. */
const MAX_DEPTH = 5;
const MANUAL = 'perdure-manual';

/** What tools keep for themselves. A SKILL.md in there is an old copy, or a dependency's. */
const NEVER_SEARCHED = new Set([
  '.git',
  '.hg',
  '.svn',
  '.jj',
  '.venv',
  'node_modules',
  '__pycache__',
  '__MACOSX',
]);
const AT_ONCE = 16;
const SCAN = {
  limits: Limits.parse({ workspace: '50MB', files: 5000 }),
  snapshot_exclude: ['.git', '.venv', '__pycache__'],
  // A skill's files reach the sandbox of every tenant.
  leavesOutFile: tendsToHoldSecrets,
};
const REASON_BY_CODE: Record<string, string> = {
  ENOENT: 'there is no such folder',
  ENOTDIR: 'it is not a folder',
  ELOOP: 'it is a loop of links',
  EACCES: 'the service may not read it',
};

/** `location` starts at the listed folder, so that it tells a tenant nothing of the host. */
export type Found = { location: string } & ({ skill: Skill } | { skill?: undefined; reason: string });

interface Searched {
  found: Found[];
  /** It holds no skill, not even a faulty one. */
  isEmpty?: boolean;
  /** No skill was found, but the search stopped at its depth limit. */
  goesDeeper?: boolean;
}

/** Reads the skills on this host's disk into the blob store. A file that has not changed costs one `lstat`. */
export class SkillFolders {
  readonly #known = new LRUCache<string, Known>({ max: 20_000 });
  readonly #dataDir: Promise<string> | undefined;

  constructor(
    private readonly blobs: Blobs,
    dataDir?: string,
  ) {
    this.#dataDir = dataDir === undefined ? undefined : realpath(dataDir).catch(() => dataDir);
  }

  /** Those under a dot folder come last, so that a copy in `.archive` never overrides the skill in use. */
  async read(root: string): Promise<Found[]> {
    const { found } = await this.#search(root, basename(root), []);
    const isHidden = ({ location }: Found) => location.includes('/.');
    return [...found.filter((each) => !isHidden(each)), ...found.filter(isHidden)];
  }

  /** `secretFiles` are the paths of the files that it leaves out for what they tend to hold. */
  async snapshot(folder: string): Promise<{ entry: DirEntry; secretFiles: string[] }> {
    // Installers link skills into place, and a scan follows no link.
    const path = await realpath(folder);
    const { root, leftOut } = await scanFolder(this.blobs, path, { ...SCAN, known: this.#known.get(path) });
    this.#known.set(path, root);
    return { entry: root.entry, secretFiles: leftOut.filter((each) => tendsToHoldSecrets(basename(each))) };
  }

  /** `outer` holds the real path of each folder above this one, from the listed folder down. */
  async #search(path: string, location: string, outer: string[]): Promise<Searched> {
    const skipped = (reason: string): Searched => ({ found: [{ location, reason }] });
    try {
      const real = await realpath(path);
      if (outer.includes(real)) return skipped('it is a link to a folder that holds it');
      // Agents write there, and what one wrote must not become a skill of every tenant's.
      if (outer.length > 0 && real === (await this.#dataDir))
        return skipped('it is the service’s data folder');
      const entries = await readdir(path, { withFileTypes: true });
      if (manifestAmong(entries.map(({ name }) => name))) {
        // It may hold the config, keys and data too, which must not reach a sandbox.
        if (outer.length === 0)
          return skipped('it is a skill itself; under `skills`, list the folder that holds it');
        const { entry, secretFiles } = await this.snapshot(path);
        const skill = await readSkill(this.blobs, entry.hash, basename(path));
        const warnings = secretFiles.map((file) => `${file} is left out, as such files tend to hold secrets`);
        return { found: [{ location, skill: { ...skill, warnings: [...skill.warnings, ...warnings] } }] };
      }

      const names = entries
        .filter((entry) => (entry.isDirectory() || entry.isSymbolicLink()) && !NEVER_SEARCHED.has(entry.name))
        .map(({ name }) => name)
        .sort();
      if (outer.length === MAX_DEPTH) return empty(location, names.length > 0);
      const inner: Searched[] = [];
      for (let from = 0; from < names.length; from += AT_ONCE) {
        const searches = names
          .slice(from, from + AT_ONCE)
          .map((name) => this.#search(join(path, name), `${location}/${name}`, [...outer, real]));
        inner.push(...(await Promise.all(searches)));
      }
      // A tree with no skill in it is reported once, and not folder by folder.
      const goesDeeper = inner.some((each) => each.goesDeeper);
      if (inner.every(({ isEmpty }) => isEmpty)) return empty(location, goesDeeper);
      return { found: inner.flatMap(({ found }) => found) };
    } catch (error) {
      const isLinkToFile = outer.length > 0 && (error as NodeJS.ErrnoException).code === 'ENOTDIR';
      return isLinkToFile ? { found: [], isEmpty: true } : skipped(reasonOf(error));
    }
  }
}

function empty(location: string, goesDeeper: boolean): Searched {
  const limit = goesDeeper ? `, and the search stops ${MAX_DEPTH} folders below the listed one` : '';
  return { found: [{ location, reason: `the folder has no SKILL.md${limit}` }], isEmpty: true, goesDeeper };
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

/** The manual's sources are named one by one, since a checkout also holds `.env` and the data folder. */
const MANUAL_SOURCES = [
  'README.md',
  'package.json',
  'tsconfig.json',
  'docs',
  'src',
  'workflows',
  'activities',
];

/** The skills that come with the package. The manual gets the package's own docs and source, under `source/`. */
export class BuiltInSkills {
  #found: Promise<Found[]> | undefined;

  constructor(
    private readonly blobs: Blobs,
    private readonly folders: SkillFolders,
  ) {}

  /** Reads them once, since they change only with the code. */
  read(): Promise<Found[]> {
    return (this.#found ??= this.#read().catch((error: unknown) => {
      this.#found = undefined;
      throw error;
    }));
  }

  async #read(): Promise<Found[]> {
    const found = await this.folders.read(join(PACKAGE_DIR, 'skills'));
    for (const each of found)
      if (each.skill?.name === MANUAL)
        each.skill = await readSkill(this.blobs, await this.#withSources(each.skill.entry.hash), MANUAL);
    return found;
  }

  #withSources(tree: string): Promise<string> {
    return this.blobs.write(async (batch) => {
      const sources = MANUAL_SOURCES.filter((name) => existsSync(join(PACKAGE_DIR, name))).map(
        async (name): Promise<Placed> => {
          const path = join(PACKAGE_DIR, name);
          return {
            names: ['source', name],
            entry: (await stat(path)).isDirectory()
              ? (await this.folders.snapshot(path)).entry
              : { kind: 'file', mode: DEFAULT_FILE_MODE, ...(await batch.add(await readFile(path))) },
          };
        },
      );
      return (await new Snapshot(this.blobs, tree).with(batch, await Promise.all(sources))).tree;
    });
  }
}
