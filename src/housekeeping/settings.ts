import { z } from 'zod';
import { Duration } from '../domain/scalars.js';

export const HousekeepingSettings = z.strictObject({
  /** After a thread's last run has ended. Default: for ever. */
  keep_runs: Duration.optional(),
  every: Duration.default('6h'),
  /** How long a blob must have been found unused before it is deleted. */
  grace: Duration.default('24h'),
});
