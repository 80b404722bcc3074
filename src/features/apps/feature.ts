import { callbacks } from '../callbacks/feature.js';
import type { Feature } from '../shared/feature.js';
import { tools } from '../tools/feature.js';
import { webhooks } from '../webhooks/feature.js';
import { loadApps } from './load.js';
import { moduleTools } from './modules.js';
import { appSettings } from './settings.js';

/** Users' own code, which runs outside the worker: apps with their agents and tools, and tools of the type `module`. */
export const apps: Feature = {
  uses: [callbacks, tools, webhooks],
  settings: appSettings,
  definesAgents: (sections) => (sections as { apps: Map<string, unknown> }).apps.size > 0,
  toolTypes: [moduleTools],
  load: loadApps,
};
