import { z } from 'zod';
import type { Claim } from '../runs/journal.js';
import { unpack } from '../store/stored.js';
import type { Db } from '../store/tables.js';
import { defineBuiltIn } from '../tools/built-in.js';
import { Snapshot } from '../workspace/snapshot.js';
import { install } from './installed.js';
import { candidateIn, headingOf, reviewOf } from './review.js';

export const installSkill = defineBuiltIn({
  name: 'install_skill',
  description: 'Install a workspace folder that holds a SKILL.md, for later runs. A person must approve it.',
  parameters: z.object({ path: z.string().min(1) }),
  effect: 'idempotent',
  workspace: 'reads',
  review: async ({ path }, files) => reviewOf(files.blobs, await candidateIn(files, path)),
  async run({ path }, { services: { store, skills }, origin: { claim, tenant, workspace } }) {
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
