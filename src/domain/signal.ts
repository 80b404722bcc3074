// Signals and callbacks: how the outside ends a call's wait.
import { z } from 'zod';

export const MAX_SIGNAL_BYTES = 1024 * 1024;
export const MAX_SIGNAL_KEY_CHARS = 1024;

export const SignalName = z
  .string()
  .regex(/^[\w.:/-]{1,128}$/, 'use 1 to 128 letters, digits or any of "_-.:/"');

export const NewSignal = z.strictObject({
  name: SignalName.describe('The name that runs wait for'),
  key: z
    .union(
      [z.string().max(MAX_SIGNAL_KEY_CHARS), z.number()],
      'expected text of at most 1,024 characters, or a number',
    )
    .nullish()
    .describe('Which one, such as a build’s id. The number 7 and the text "7" are the same key'),
  data: z.unknown().optional().describe('The result of each call that gets it; at most 1 MiB'),
});
export type NewSignal = z.infer<typeof NewSignal>;

export const SentSignal = z.object({
  id: z.string(),
  woken: z.int().describe('How many calls were waiting for it; 0 if the request is a repeat'),
});
export type SentSignal = z.infer<typeof SentSignal>;

export const Callback = z
  .strictObject({
    result: z.unknown().optional().describe('Text goes to the model as it is, and any other value as JSON'),
    error: z.unknown().optional().describe('Why the work failed'),
  })
  // Many senders write both keys, with null in the one that does not apply.
  .refine(
    ({ result, error }) => ((error ?? null) === null ? result !== undefined : (result ?? null) === null),
    'give either `result` or `error`',
  );
export type Callback = z.infer<typeof Callback>;
