import { closest } from 'fastest-levenshtein';
import { z } from 'zod';
import { sliceText } from '../../domain/text.js';
import { imageTypeOf } from '../../platform/models/images.js';
import { PLACES_INSIDE } from '../../platform/sandbox/isolation.js';
import type { Blobs } from '../../platform/store/blobs.js';
import { Store } from '../../platform/store/store.js';
import { WorkspaceError } from '../../platform/workspace/paths.js';
import { Snapshot } from '../../platform/workspace/snapshot.js';
import { readListing } from '../../platform/workspace/tree.js';
import { type BuiltInCall, defineBuiltIn } from '../shared/built-in.js';
import { readBytes, textOfFile } from '../tools/built-in/files.js';
import { searchSkills } from './search.js';
import { type Skill, readSkill, versionsIn } from './skill.js';
import { listSkills, presentSkill } from './wording.js';

const MAX_FOUND = 10;
/** A page is shorter than the limit on results, so that its middle is never cut out. */
const PAGE_CHARS = 50_000;

export const loadSkill = defineBuiltIn({
  name: 'load_skill',
  description: 'Load a skill or a file of it, or search for one.',
  parameters: z.object({
    name: z.string().max(256).optional(),
    file: z.string().max(4096).optional(),
    offset: z.int().min(0).optional(),
    query: z.string().max(2000).optional(),
  }),
  effect: 'read',
  isContained: true,
  inject: Store,
  async run({ name, file, offset = 0, query }, call, { blobs }) {
    const { definition } = call.origin;
    if (!definition.skills) throw new Error('This run has no skills.');
    if (!name) {
      if (!query) throw new Error('Give the `name` of a skill, or a `query` to search for one.');
      const found = await searchSkills(blobs, definition.skills, query, MAX_FOUND);
      return listSkills(found) || 'No skill matches. Try other words, or go on without one.';
    }
    const versions = await versionsIn(blobs, definition.skills.tree);
    const version = versions.get(name);
    if (!version) {
      const hint = versions.size > 0 ? ` The nearest is "${closest(name, [...versions.keys()])}".` : '';
      throw new Error(`This run has no skill named "${name}".${hint}`);
    }
    const skill = await readSkill(blobs, version, name);
    const whole = file
      ? await readWithin(blobs, skill, file, call)
      : await presentSkill(blobs, skill, definition);
    if (offset > whole.length) throw new Error(`It has only ${whole.length} characters.`);
    const { text, end } = sliceText(whole, offset, PAGE_CHARS);
    return end < whole.length ? `${text}\n[There is more; go on with offset ${end}]` : text;
  },
});

async function readWithin(blobs: Blobs, skill: Skill, file: string, call: BuiltInCall): Promise<string> {
  const files = new Snapshot(blobs, skill.entry.hash);
  const mounted = `${PLACES_INSIDE.skills}/${skill.name}/`;
  const path = file.startsWith(mounted) ? file.slice(mounted.length) : file;
  const { names, entry } = await files.resolve(path).catch((error: unknown) => {
    if (error instanceof WorkspaceError) return { names: [], entry: undefined };
    throw error;
  });
  if (!entry)
    throw new Error(
      `The skill "${skill.name}" has no file "${file}".${await files.suggestFor(names)} The file "." lists what it has.`,
    );
  if (entry.kind === 'dir') {
    const listing = [...(await readListing(files.blobs, entry.hash))];
    return listing.map(([name, { kind }]) => (kind === 'dir' ? `${name}/` : name)).join('\n');
  }
  const bytes = await readBytes(files, path);
  if (imageTypeOf(bytes)) {
    call.showImage(bytes);
    return `${file} is an image of ${bytes.length} bytes.`;
  }
  return textOfFile(bytes, file) || '(The file is empty.)';
}
