import type { Feature } from '../shared/feature.js';
import { ApprovalLinksController } from './links.controller.js';
import { ApprovalLinks } from './links.js';
import { servePage } from './serve-page.js';

/** Signed links, each of which lets one approver decide one approval without signing in. Webhooks carry them. */
export const approvalLinks: Feature = {
  providers: [ApprovalLinks],
  controllers: [ApprovalLinksController],
  serve: servePage,
};
