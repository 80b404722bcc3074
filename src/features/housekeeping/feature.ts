import type { Feature } from '../shared/feature.js';
import { Housekeeping } from './housekeeping.js';
import { HousekeepingController } from './housekeeping.controller.js';
import { housekeepingSettings } from './settings.js';

/** Retention of runs, and collection of blobs. */
export const housekeeping: Feature = {
  settings: housekeepingSettings,
  controllers: [HousekeepingController],
  plugin: Housekeeping,
};
