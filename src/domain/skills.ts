import { z } from 'zod';

/** The config's `skills`. */
export const SkillFolders = z.array(z.string().min(1)).default([]);

/** An agent's `skills`. */
export const AgentSkills = z.strictObject({}).prefault({});
export type AgentSkills = z.infer<typeof AgentSkills>;

/** The skills of a run, as they were when it was submitted. */
export interface FrozenSkills {
  /** The note spaces that its preloaded skills share with every agent of the tenant that preloads them. */
  memory: string[];
}
