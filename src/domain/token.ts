// A token lets one end user's browser talk to one agent.
import { z } from 'zod';
import { JsonObject } from './json.js';
import { Duration, Name, durationMs } from './scalars.js';

const LONGEST_LIFE_MS = 7 * 86_400_000;
const MAX_CONTEXT_CHARS = 16_384;

export const SubjectName = z
  .string()
  .max(256)
  .refine(
    (name) => name.trim() !== '' && name.isWellFormed() && !/\p{Cc}/u.test(name),
    'expected the id of a user, as text with no control characters',
  );

export function lifeMs(expiresIn: string | number): number {
  return typeof expiresIn === 'number' ? expiresIn * 1000 : durationMs(expiresIn);
}

const Life = z
  .union([Duration, z.int()], 'expected a duration such as "15m", or a whole number of seconds')
  .refine((life) => lifeMs(life) > 0 && lifeMs(life) <= LONGEST_LIFE_MS, 'use more than 0, and at most 7d');

const PerMinute = z.int().min(1).max(100_000);

export const NewToken = z.strictObject({
  agent: Name.describe('The only agent that it reaches'),
  subject: SubjectName.describe('Your own id for the user. It reaches only this user’s runs'),
  context: JsonObject.refine(
    (context) => JSON.stringify(context).length <= MAX_CONTEXT_CHARS,
    `at most ${MAX_CONTEXT_CHARS} characters of JSON`,
  )
    .default({})
    .describe('The `context` of each run that it submits. It cannot read this'),
  expires_in: Life.default('1h').describe('A duration, or a number of seconds'),
  approve: z
    .array(Name)
    .max(100)
    .default([])
    .describe('The tools whose calls it may approve or deny. The key needs the role `approve`'),
  show_tools: z
    .boolean()
    .default(false)
    .describe('Lets it see tools’ arguments and results. The key needs the role `read`'),
  requests_per_minute: PerMinute.default(300).describe('Of this token'),
  runs_per_minute: PerMinute.default(20).describe('Of this subject, through all of its tokens'),
});
export type NewToken = z.input<typeof NewToken>;

/** What a token allows. */
export interface TokenTerms extends Omit<z.output<typeof NewToken>, 'expires_in'> {
  id: string;
  expires_at: number;
}

/** Whose a thread or a run is, and the agent whose tokens reach it. Both are null unless a token began it. */
export interface Belonging {
  subject: string | null;
  subject_agent: string | null;
}
