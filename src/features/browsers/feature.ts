import { protocols } from '../protocols/feature.js';
import type { Feature } from '../shared/feature.js';
import { AgUiController } from './ag-ui/ag-ui.controller.js';
import { AiSdkController } from './ai-sdk/ai-sdk.controller.js';
import { allowListedOrigins, corsSettings } from './cors.js';

/** What a web page needs besides its token: CORS, and the chat protocols of the AI SDK and AG-UI. */
export const browsers: Feature = {
  uses: [protocols],
  settings: corsSettings,
  serve: allowListedOrigins,
  controllers: [AiSdkController, AgUiController],
};
