import { z } from 'zod';

/** The config's `memory`. */
export const MemorySettings = z.strictObject({});

/** An agent's `memory`. */
export const AgentMemory = z.strictObject({}).optional();

/** What a run may recall, and where its notes go. */
export interface FrozenMemory {
  /** Whether the status shows what bears on each input. */
  recalls_automatically: boolean;
}
