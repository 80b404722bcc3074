import type { Feature } from '../shared/feature.js';
import { OverviewController } from './overview.controller.js';

/** How a tenant stands now, for whoever is on call. */
export const overview: Feature = { controllers: [OverviewController] };
