import { z } from 'zod';
import type { Delegate } from '../domain/definition.js';
import { toJsonSchema } from '../tools/arguments.js';
import type { Director, OwnWork } from './strategy.js';

export function describeAgents(agents: Delegate[]): string {
  return agents.map(({ name, description }) => `- ${name}${description && `: ${description}`}`).join('\n');
}

export const oneOf = (agents: Delegate[]) => z.enum(agents.map(({ name }) => name));

/** Asks the agent's model for a value of this shape. */
export async function decide<T>(
  director: Director,
  key: string,
  shape: z.ZodType<T>,
  work: OwnWork,
): Promise<T> {
  const { output } = await director.think(key, { ...work, outputSchema: toJsonSchema(shape) });
  return shape.parse(output);
}
