import { z } from 'zod';
import { Name } from '../../../domain/scalars.js';
import type { Director } from '../../../domain/strategy.js';

export const PlannerOptions = z.strictObject({
  /** With `false`, every task is planned. That is the default if a person must approve the plan. */
  dispatch: z.boolean().optional(),
  /** For how many turns the planner may use read-only tools, before it gives a plan or another approach. */
  look_turns: z.int().min(0).max(50).default(5),
  max_depth: z.int().min(1).max(5).default(3),
  max_width: z.int().min(1).max(20).default(5),
  /** How many more attempts a task gets after its first. */
  max_alternatives: z.int().min(0).max(10).default(1),
  /** How many actors the whole run may start. This bounds the search. */
  max_actors: z.int().min(1).max(1000).default(40),
  reflect: z.boolean().default(true),
  /** What a person must approve: nothing, the first plan and each check that was not in it, or every change. */
  approve: z.enum(['never', 'plan', 'changes']).default('never'),
  approvers: z.array(Name).min(1).optional(),
  ask_for_help: z.boolean().default(true),
});
export type PlannerOptions = z.infer<typeof PlannerOptions>;

export interface PlannerDirector extends Director<PlannerOptions> {
  /**
   * Version 0.1 began this run. It must go on making the steps that that version would, or its recorded ones would
   * no longer match: it never looks or changes a check, reflects after every leaf, and under `approve: plan` asks
   * about the first plan alone.
   */
  isFromFirstRelease: boolean;
}
