import { z } from 'zod';
import { Duration } from '../../domain/scalars.js';
import { defineSettings, optionalSection } from '../shared/settings.js';

const HousekeepingSettings = z.strictObject({
  /** How long a thread is kept after its last run has ended. Default: for ever. */
  keep_runs: Duration.optional(),
  every: Duration.default('6h'),
  /** How long a blob must have been found unused before it is deleted. */
  grace: Duration.default('24h'),
});

export const housekeepingSettings = defineSettings(
  { housekeeping: optionalSection(HousekeepingSettings) },
  ({ housekeeping }) => housekeeping,
);
