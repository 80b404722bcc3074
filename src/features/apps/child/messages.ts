// What the service and its child say to each other, on the private channel between them.
import { z } from 'zod';
import type { AppRequest } from '../../../domain/app-protocol.js';

/** An export of a user's file. It is a whole app, unless `tool` gives the name under which it is one tool. */
export interface Source {
  file: string;
  export: string;
  tool?: string;
}

export type ToChild =
  /** It is answered once the child has loaded these, and its event loop is free. */
  | { kind: 'ping'; id: number; preload?: Source[] }
  | { kind: 'request'; id: number; source: Source; request: AppRequest }
  | { kind: 'abort'; id: number };

export const FromChild = z.object({
  id: z.int().optional(),
  reply: z.unknown().optional(),
  /** Why the source could not be loaded. Nothing was run. */
  fault: z.string().optional(),
  /** After a `describe`: the user's files that have been loaded. */
  files: z.array(z.string()).optional(),
  /** An error went uncaught, or a file failed to load, so later requests need a new child. */
  isSpoilt: z.boolean().optional(),
  /** Something for the service's log. */
  problem: z.object({ what: z.string(), cause: z.string() }).optional(),
});
export type FromChild = z.infer<typeof FromChild>;
