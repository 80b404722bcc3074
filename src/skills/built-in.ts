import { existsSync } from 'node:fs';
import { readFile, stat } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import type { Blobs } from '../store/blobs.js';
import { type Placed, Snapshot } from '../workspace/snapshot.js';
import { DEFAULT_FILE_MODE } from '../workspace/tree.js';
import type { Found, SkillFolders } from './folders.js';
import { readSkill } from './skill.js';

const PACKAGE_DIR = dirname(createRequire(import.meta.url).resolve('perdure/package.json'));
const MANUAL = 'perdure-manual';
/** Named one by one, since a checkout also holds `.env` and the data folder. */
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

  /** Not for each run: they change only with the code. */
  read(): Promise<Found[]> {
    return (this.#found ??= this.#read().catch((error: unknown) => {
      this.#found = undefined;
      throw error;
    }));
  }

  async #read(): Promise<Found[]> {
    const found = await this.folders.read(join(PACKAGE_DIR, 'skills'));
    return Promise.all(
      found.map(async ({ location, ...rest }) =>
        rest.skill?.name === MANUAL
          ? {
              location,
              skill: await readSkill(this.blobs, await this.#withSources(rest.skill.entry.hash), MANUAL),
            }
          : { location, ...rest },
      ),
    );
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
