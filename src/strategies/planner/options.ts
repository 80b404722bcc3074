import { z } from 'zod';
import { Name } from '../../domain/scalars.js';

export const PlannerOptions = z.strictObject({
  /** With `false`, every task is planned. That is the default if a person must approve the plan. */
  dispatch: z.boolean().optional(),
  max_depth: z.int().min(1).max(5).default(3),
  max_width: z.int().min(1).max(20).default(5),
  /** For each task, after its first attempt. */
  max_alternatives: z.int().min(0).max(10).default(1),
  /** In the whole run. This is what bounds the search. */
  max_actors: z.int().min(1).max(1000).default(40),
  reflect: z.boolean().default(true),
  /** What a person must approve: nothing, the first plan, or that and each change to it. */
  approve: z.enum(['never', 'plan', 'changes']).default('never'),
  approvers: z.array(Name).min(1).optional(),
  ask_for_help: z.boolean().default(true),
});
export type PlannerOptions = z.infer<typeof PlannerOptions>;
