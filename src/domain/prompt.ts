import { z } from 'zod';
import { JsonObject } from './json.js';
import { Purpose } from './step.js';
import type { TranscriptEntry } from './transcript.js';

export const OfferedTool = z.object({ name: z.string(), description: z.string(), parameters: JsonObject });
export type OfferedTool = z.infer<typeof OfferedTool>;

export interface Prompt {
  instructions: string;
  /** May be empty though the transcript has calls, as when another agent continues a thread. */
  tools: OfferedTool[];
  /**
   * Starts with a user entry, and may have several of either role in a row. It ends with a reply that
   * has no calls only if that reply's `stop` is `pause`. It has images only if the model takes them.
   */
  transcript: TranscriptEntry[];
  /** The provider asks for this in its protocol's own way. The instructions already describe it, and the caller validates. */
  outputSchema?: JsonObject;
}

export interface Size {
  /** An upper bound on the UTF-8 bytes of all of the prompt's text. */
  bytes: number;
  images: number;
  /** An upper bound on the tokens that its images will count as. */
  imageTokens?: number;
  /** How many items of the transcript it leaves out. */
  withheld?: number;
}

/** What a model is not sent of a transcript, since its provider has refused it. */
export interface Withheld {
  /** The hashes of the images that are left out. */
  images?: string[];
  /** The reasoning of the entries before this position. */
  reasoningBefore?: number;
}

/** What a model step keeps of its request: only what its run's definition and transcript do not say. */
export interface Sent {
  maxOutputTokens: number;
  withoutTools?: string[];
  hasSchema?: true;
  withheld?: Withheld;
  /** A prompt that is not the run's transcript: the whole of it, or what it adds to that of an earlier step. */
  own?: Prompt | { after: number; added: TranscriptEntry[] };
}

export const ModelRequest = z.object({
  run_id: z.string().describe('The run that made the call: for a reused step, the one that was replayed'),
  model: z.string(),
  purpose: Purpose,
  instructions: z.string(),
  tools: z.array(OfferedTool),
  messages: z.array(
    z.object({
      role: z.enum(['user', 'assistant', 'tool']),
      text: z.string(),
      calls: z.array(z.object({ name: z.string(), arguments: z.string() })).optional(),
      images: z.int().optional(),
    }),
  ),
  max_output_tokens: z.int(),
  body: JsonObject.nullable().describe(
    'As it went to the provider, less the bytes of images. Null if the provider has left the config',
  ),
});
export type ModelRequest = z.infer<typeof ModelRequest>;
