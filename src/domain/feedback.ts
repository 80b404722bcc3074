import { z } from 'zod';
import { Timestamp } from './scalars.js';

/** A run whose scores average at least this much is a good one. */
export const GOOD_SCORE = 0.5;

const SCORE_HINT = 'expected a number from 0 (bad) to 1 (good)';

export const NewFeedback = z.strictObject({
  score: z.number(SCORE_HINT).min(0, SCORE_HINT).max(1, SCORE_HINT).describe('From 0 (bad) to 1 (good)'),
  comment: z.string().max(4000).nullish(),
  actor: z.string().min(1).max(256).optional().describe('Who gives it, if one key speaks for many people'),
});
export type NewFeedback = z.infer<typeof NewFeedback>;

export const Feedback = z.object({
  run_id: z.string(),
  score: z.number(),
  comment: z.string().nullable(),
  actor: z.string().describe('As it was given, or else the token’s subject or the key’s name'),
  created_at: Timestamp,
});
export type Feedback = z.infer<typeof Feedback>;
