import { z } from 'zod';
import { Timestamp } from './scalars.js';
import { FileInfo } from './workspace.js';
import { optionalList } from './written.js';

/** The config's `skills`. */
export const SkillPaths = optionalList();

/** An agent's `skills`. */
export const AgentSkills = z
  .strictObject({
    offer: optionalList(['*']).describe(
      'The skills that `load_skill` offers. `tax-*` stands for all that start with `tax-`',
    ),
    preload: optionalList().describe('The skills whose instructions are in the prompt from the start'),
    tools: optionalList().describe('The tools that a preloaded skill may add to the agent’s own'),
    max_listed: z
      .int()
      .min(0)
      .max(1000)
      .default(20)
      .describe('With more skills than this, the prompt lists none, and they are suggested and searched for'),
  })
  .prefault({});

/** The skills of a run, as they were when it was submitted. */
export interface FrozenSkills {
  /** A snapshot with one folder for each skill, under its name. */
  tree: string;
  preloaded: string[];
  /** Whether there are too many for the prompt to list. */
  unlisted: boolean;
  /** The note spaces that its preloaded skills share with every agent of the tenant that preloads them. */
  memory: string[];
}

const Version = z.string().describe('A hash of all its files');

export const SkillInfo = z.object({
  name: z.string(),
  status: z.enum(['available', 'overridden', 'skipped']),
  reason: z.string().nullable().describe('Why it is not available'),
  source: z.enum(['config', 'installed', 'built_in']),
  location: z.string().nullable().describe('Its folder, starting at the one that the config names'),
  description: z.string().nullable(),
  version: Version.nullable(),
  warnings: z.array(z.string()).describe('Where it departs from the format, and was read all the same'),
  installed: z.object({ at: Timestamp, run_id: z.string() }).nullable(),
});
export type SkillInfo = z.infer<typeof SkillInfo>;

export const SkillDetail = SkillInfo.extend({
  body: z.string(),
  allowed_tools: z.array(z.string()),
  memory: z.string().nullable(),
  files: z.array(FileInfo),
});
export type SkillDetail = z.infer<typeof SkillDetail>;

export const RunSkill = z.object({
  name: z.string(),
  version: Version,
  preloaded: z.boolean(),
  loaded_at_steps: z.array(z.int()),
});
export type RunSkill = z.infer<typeof RunSkill>;

export const SkillDraft = z.strictObject({
  content: z.string().describe('The text of a SKILL.md'),
  folder: z.string().max(255).optional().describe('The name of the folder that it is to be in'),
});
export type SkillDraft = z.infer<typeof SkillDraft>;

export const SkillCheck = z.object({
  valid: z.boolean().describe('Whether it would load'),
  reason: z.string().nullable(),
  name: z.string().nullable(),
  description: z.string().nullable(),
  warnings: z.array(z.string()),
});
export type SkillCheck = z.infer<typeof SkillCheck>;
