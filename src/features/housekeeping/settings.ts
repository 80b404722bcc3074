import { z } from 'zod';
import { Duration } from '../../domain/scalars.js';
import { defineSettings, optionalSection } from '../shared/settings.js';

const HousekeepingSettings = z.strictObject({
  keep_runs: Duration.optional().describe(
    'How long a thread and its runs are kept after the last of them has ended. Default: for ever',
  ),
  every: Duration.default('6h').describe('How often housekeeping runs'),
  grace: Duration.default('24h').describe(
    'How long a stored file must have been unused before it is deleted',
  ),
});

export const housekeepingSettings = defineSettings(
  {
    housekeeping: optionalSection(HousekeepingSettings).describe(
      'When old runs and unused files are deleted',
    ),
  },
  ({ housekeeping }) => housekeeping,
);
