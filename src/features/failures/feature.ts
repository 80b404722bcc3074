import type { Feature } from '../shared/feature.js';
import { webhooks } from '../webhooks/feature.js';
import { FailureAlerts, alertSettings } from './alerts.js';
import { FailuresController } from './failures.controller.js';

/** Failures in groups, and a webhook event when one group grows fast. */
export const failures: Feature = {
  uses: [webhooks],
  settings: alertSettings,
  controllers: [FailuresController],
  plugin: FailureAlerts,
};
