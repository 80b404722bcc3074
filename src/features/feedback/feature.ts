import type { Feature } from '../shared/feature.js';
import { FeedbackController } from './feedback.controller.js';

/** What people say of runs. Lists filter by it, and backtests report against it. */
export const feedback: Feature = { controllers: [FeedbackController] };
