import { approvalLinks } from '../approval-links/feature.js';
import type { Feature } from '../shared/feature.js';
import { signals } from '../signals/feature.js';
import { strategies } from '../strategies/feature.js';
import { Deliveries } from './deliver.js';
import { Webhooks } from './manage.js';
import { checkWebhooks, webhookSettings } from './settings.js';
import { Triggers } from './trigger.js';
import { WebhooksController } from './webhooks.controller.js';

/** Signed events out, and signed requests in. */
export const webhooks: Feature = {
  uses: [approvalLinks, signals, strategies],
  settings: webhookSettings,
  load: checkWebhooks,
  providers: [Webhooks, Triggers],
  controllers: [WebhooksController],
  plugin: Deliveries,
};
