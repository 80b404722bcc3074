import { housekeeping } from '../housekeeping/feature.js';
import type { Feature } from '../shared/feature.js';

/** `perdure backup` and `perdure restore`, which run without the service. */
export const backup: Feature = { uses: [housekeeping] };
