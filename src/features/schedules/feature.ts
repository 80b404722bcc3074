import type { Feature } from '../shared/feature.js';
import { Fires } from './fire.js';
import { Schedules } from './manage.js';
import { SchedulesController } from './schedules.controller.js';

/** Runs that start by the clock. */
export const schedules: Feature = {
  providers: [Schedules],
  controllers: [SchedulesController],
  plugin: Fires,
};
