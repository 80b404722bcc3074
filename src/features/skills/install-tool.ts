import { z } from 'zod';
import type { Claim } from '../../kernel/index.js';
import type { Blobs } from '../../platform/store/blobs.js';
import { type Db, unpack } from '../../platform/store/tables.js';
import { textOf } from '../../platform/workspace/describe.js';
import { WorkspaceError } from '../../platform/workspace/paths.js';
import { type Placed, Snapshot } from '../../platform/workspace/snapshot.js';
import { defineBuiltIn } from '../shared/built-in.js';
import { install } from './installed.js';
import { type Skill, SkillError, filesOf, readSkill } from './skill.js';
import { Skills } from './skills.js';

/** A skill must be small enough for a person to review, with every text shown whole. */
const MAX_BYTES = 512 * 1024;
const MAX_FILES = 100;

export const installSkill = defineBuiltIn({
  name: 'install_skill',
  description: 'Install a folder with a SKILL.md, for later runs.',
  parameters: z.object({ path: z.string().min(1) }),
  effect: 'idempotent',
  workspace: 'reads',
  isContained: false,
  review: async ({ path }, files) => reviewOf(files.blobs, await candidateIn(files, path)),
  inject: Skills,
  async run({ path }, { origin: { claim, tenant, workspace } }, skills) {
    const { store } = skills;
    // The recorded files, as in the review: a process may have changed the folder since.
    const skill = await candidateIn(new Snapshot(store.blobs, workspace.tree), path);
    if (!(await approvedReview(store.db, claim))?.startsWith(headingOf(skill)))
      throw new Error(`Not installed: "${path}" is not what the approver was shown. Ask again.`);
    const isOperators = (await skills.catalogue(tenant)).some(
      ({ info }) => info.name === skill.name && info.source === 'config' && info.status === 'available',
    );
    if (isOperators)
      throw new Error(`Not installed: the operator has a skill named "${skill.name}". Choose another name.`);
    await install(store, tenant, claim.runId, skill);
    const done = `Installed "${skill.name}". Later runs can load it; this one keeps the skills that it began with.`;
    return [done, ...skill.warnings.map((warning) => `Warning: ${warning}`)].join('\n');
  },
});

async function approvedReview(db: Db, { runId, step }: Claim): Promise<string | null> {
  const approval = await db
    .selectFrom('steps')
    .innerJoin('approvals', 'approvals.id', 'steps.approval_id')
    .select('approvals.diff')
    .where('steps.run_id', '=', runId)
    .where('steps.step', '=', step)
    .executeTakeFirst();
  return unpack(approval?.diff ?? null);
}

/** The skill in a folder of a workspace, if it may be installed. Throws a `WorkspaceError`. */
async function candidateIn(files: Snapshot, path: string): Promise<Skill> {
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
function headingOf({ name, entry }: Skill): string {
  return `Install the skill "${name}", version ${entry.hash}\n`;
}

/** All of a skill, as a diff against nothing. */
async function reviewOf(blobs: Blobs, skill: Skill): Promise<string> {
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
