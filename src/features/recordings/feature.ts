import { agents } from '../agents/feature.js';
import { remote } from '../remote/feature.js';
import type { Feature } from '../shared/feature.js';
import { strategies } from '../strategies/feature.js';
import { subAgents } from '../sub-agents/feature.js';
import { Exporter } from './export.js';
import { RecordingsController } from './recordings.controller.js';
import { Stage } from './verify/rerun.js';

/** Exporting a run, and checking that today's config would make the same run again. */
export const recordings: Feature = {
  uses: [agents, remote, strategies, subAgents],
  providers: [Exporter, Stage],
  controllers: [RecordingsController],
};
