import type { Feature } from '../shared/feature.js';
import { webhooks } from '../webhooks/feature.js';
import { SlackClicks } from './clicks.js';
import { SlackMessages } from './messages.js';
import { checkSlack, slackSettings } from './settings.js';
import { SlackController } from './slack.controller.js';

/** Approvals as Slack messages with buttons. */
export const slack: Feature = {
  uses: [webhooks],
  settings: slackSettings,
  load: checkSlack,
  providers: [SlackMessages, SlackClicks],
  controllers: [SlackController],
};
