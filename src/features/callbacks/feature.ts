import type { Feature } from '../shared/feature.js';
import { Callbacks } from './callbacks.js';
import { CallbacksController } from './callbacks.controller.js';
import { Deferrals } from './deferrals.js';

/** Calls that end later, by a request to a URL of their own. Any source of tools can offer them through `Deferrals`. */
export const callbacks: Feature = {
  providers: [Callbacks, Deferrals],
  controllers: [CallbacksController],
};
