import type { Blobs } from '../store/blobs.js';
import { textOf } from '../workspace/describe.js';
import { WorkspaceError } from '../workspace/paths.js';
import type { Placed, Snapshot } from '../workspace/snapshot.js';
import { SkillError } from './frontmatter.js';
import { type Skill, filesOf, readSkill } from './skill.js';

/** Small enough for a person to read, and for every text in it to be shown whole. */
const MAX_BYTES = 512 * 1024;
const MAX_FILES = 100;

/** The skill in a folder of a workspace, if it may be installed. Throws a `WorkspaceError`. */
export async function candidateIn(files: Snapshot, path: string): Promise<Skill> {
  const { names, entry } = await files.folder(path);
  try {
    if (entry.size > MAX_BYTES || entry.count > MAX_FILES)
      throw new SkillError(`it may have at most 512 KiB, and ${MAX_FILES} files and folders`);
    // What a link leads to could change after the approval.
    const link = (await filesOf(files.blobs, entry)).find((file) => file.entry.kind === 'link');
    if (link) throw new SkillError(`"${link.names.join('/')}" is a link; put a copy in its place`);
    return await readSkill(files.blobs, entry.hash, names.at(-1));
  } catch (error) {
    if (!(error instanceof SkillError)) throw error;
    throw new WorkspaceError(`"${path}" cannot be installed: ${error.message}.`);
  }
}

/** The first line of a review, which ties its approval to these very bytes. */
export function headingOf({ name, entry }: Skill): string {
  return `Install the skill "${name}", version ${entry.hash}\n`;
}

/** All of a skill, as a diff against nothing. */
export async function reviewOf(blobs: Blobs, skill: Skill): Promise<string> {
  const files = await Promise.all((await filesOf(blobs, skill.entry)).map((file) => showFile(blobs, file)));
  const scope =
    'For every later run of this tenant, in place of any installed or built-in skill of that name.';
  return `${headingOf(skill)}${scope}\n\n${files.join('')}`;
}

async function showFile(blobs: Blobs, { names, entry }: Placed): Promise<string> {
  // A line break in a name must not pass for the start of another file.
  const path = JSON.stringify(names.join('/')).slice(1, -1);
  const lines = (await textOf(blobs, entry))?.replace(/\n$/, '').split('\n');
  if (lines)
    return `--- /dev/null\n+++ b/${path}\n@@ -0,0 +1,${lines.length} @@\n${lines.map((line) => `+${line}\n`).join('')}`;
  return entry.kind === 'file' ? `Binary file ${path}: ${entry.size} bytes, SHA-256 ${entry.hash}\n` : '';
}
