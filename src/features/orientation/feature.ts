import type { Feature } from '../shared/feature.js';
import { Orientation } from './orientation.js';

/** Tells a model with a workspace where it is, so that it spends no turns on finding out. */
export const orientation: Feature = { plugin: Orientation };
