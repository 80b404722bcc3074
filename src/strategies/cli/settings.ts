import { z } from 'zod';
import { Duration } from '../../domain/scalars.js';

export const CliName = z.enum(['claude', 'codex']);
export type CliName = z.infer<typeof CliName>;

/** Where each program is, if not on PATH. It is no option of an agent, as tenants can write those. */
export const CliPrograms = z.partialRecord(CliName, z.string().min(1));

export const CliOptions = z.strictObject({
  cli: CliName,
  /** How long the CLI stays up while its run waits for a person or for money. */
  keep_alive: Duration.default('10m'),
});
export type CliOptions = z.infer<typeof CliOptions>;
