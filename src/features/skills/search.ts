import { LRUCache } from 'lru-cache';
import MiniSearch from 'minisearch';
import { stemmer } from 'stemmer';
import type { FrozenSkills } from '../../domain/skills.js';
import type { Blobs } from '../../platform/store/blobs.js';
import { Slices } from '../../platform/workspace/disk.js';
import { readSkill, versionsIn } from './skill.js';

export interface Summary {
  name: string;
  description: string;
}

/** Nearly every task and description has some of these, so a match on them alone suggests nothing. */
const FILLER = new Set(
  `a an and any are as at be by can do for from how i if in into is it me my of on or our please skill
   that the their this to use used user using was we what when with you your`.split(/\s+/),
);

// It finds the words of scripts that have no spaces, too.
const segmenter = new Intl.Segmenter('en', { granularity: 'word' });
const indexes = new LRUCache<string, MiniSearch<Summary>>({ max: 32 });

/** The best matches by BM25, among the skills that are not preloaded. The query is only ever words. */
export async function searchSkills(
  blobs: Blobs,
  { tree, preloaded }: FrozenSkills,
  query: string,
  limit: number,
): Promise<Summary[]> {
  const index = indexes.get(tree) ?? (await buildIndex(blobs, tree));
  indexes.set(tree, index);
  return index
    .search(query, { boost: { name: 2 }, prefix: (term) => term.length > 3 })
    .map((match) => ({ name: String(match.id), description: String(match.description) }))
    .filter(({ name }) => !preloaded.includes(name))
    .slice(0, limit);
}

async function buildIndex(blobs: Blobs, tree: string): Promise<MiniSearch<Summary>> {
  const index = new MiniSearch<Summary>({
    idField: 'name',
    fields: ['name', 'description'],
    storeFields: ['description'],
    tokenize: (text) =>
      [...segmenter.segment(text.normalize('NFKC').toLowerCase().replace(/\p{P}/gu, ' '))]
        .filter(({ isWordLike }) => isWordLike)
        .map(({ segment }) => segment),
    processTerm: (term) => (FILLER.has(term) ? null : stemmer(term)),
  });
  const slices = new Slices(undefined);
  for (const [name, version] of await versionsIn(blobs, tree)) {
    if (slices.isDue) await slices.pause();
    index.add({ name, description: (await readSkill(blobs, version, name)).description });
  }
  return index;
}
