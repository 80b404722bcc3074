import { Refusal } from '../domain/refusal.js';
import type { RunSkill, SkillCheck, SkillDetail, SkillDraft } from '../domain/skills.js';
import { definitionOf } from '../runs/definitions.js';
import { findRun } from '../runs/read/runs.js';
import type { Services } from '../runs/services.js';
import type { Store } from '../store/store.js';
import { pack, unpack } from '../store/stored.js';
import { describeEntry } from '../workspace/describe.js';
import { SkillError } from './frontmatter.js';
import { parseManifest } from './manifest.js';
import { filesOf, versionsIn } from './skill.js';

export async function getSkill(
  { skills, store }: Services,
  tenant: string,
  name: string,
): Promise<SkillDetail> {
  const found = (await skills.catalogue(tenant)).find(({ skill }) => skill?.name === name);
  if (!found?.skill) throw new Refusal('not_found', `There is no skill "${name}".`);
  const { body, allowedTools, memory, entry } = found.skill;
  const files = (await filesOf(store.blobs, entry)).map((file) => describeEntry(file.names, file.entry));
  return { ...found.info, body, allowed_tools: allowedTools, memory: memory ?? null, files };
}

export function checkDraft({ content, folder }: SkillDraft): SkillCheck {
  try {
    const { name, description, warnings } = parseManifest(Buffer.from(content), folder);
    return { valid: true, reason: null, name, description, warnings };
  } catch (error) {
    if (!(error instanceof SkillError)) throw error;
    return { valid: false, reason: error.message, name: null, description: null, warnings: [] };
  }
}

export async function skillsOfRun({ db, blobs }: Store, tenant: string, runId: string): Promise<RunSkill[]> {
  const { skills } = await definitionOf(db, await findRun(db, tenant, runId));
  if (!skills) return [];
  const rows = await db
    .selectFrom('steps')
    .select(['step', 'arguments'])
    .where('run_id', '=', runId)
    .where('kind', '=', 'tool')
    .where('name', '=', pack('load_skill'))
    .where('status', '=', 'completed')
    // What a replay inherited was loaded at the original run's version.
    .where('reused', '=', 0)
    .orderBy('step')
    .execute();
  const loads = rows.map((row) => ({ step: row.step, name: unpack(row.arguments)?.name }));
  return [...(await versionsIn(blobs, skills.tree))].map(([name, version]) => ({
    name,
    version,
    preloaded: skills.preloaded.includes(name),
    loaded_at_steps: loads.filter((load) => load.name === name).map(({ step }) => step),
  }));
}
