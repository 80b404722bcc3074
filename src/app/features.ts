import { agents } from '../features/agents/feature.js';
import { approvalLinks } from '../features/approval-links/feature.js';
import { apps } from '../features/apps/feature.js';
import { backtests } from '../features/backtests/feature.js';
import { backup } from '../features/backup/feature.js';
import { callbacks } from '../features/callbacks/feature.js';
import { feedback } from '../features/feedback/feature.js';
import { orientation } from '../features/orientation/feature.js';
import { setup } from '../features/setup/feature.js';
import { signals } from '../features/signals/feature.js';
import { slack } from '../features/slack/feature.js';
import { sleep } from '../features/sleep/feature.js';
import { codingCli } from '../features/coding-cli/feature.js';
import { demo } from '../features/demo/feature.js';
import { failures } from '../features/failures/feature.js';
import { git } from '../features/git/feature.js';
import { housekeeping } from '../features/housekeeping/feature.js';
import { middleware } from '../features/middleware/feature.js';
import { overview } from '../features/overview/feature.js';
import { recordings } from '../features/recordings/feature.js';
import { remote } from '../features/remote/feature.js';
import { runSearch } from '../features/run-search/feature.js';
import { schedules } from '../features/schedules/feature.js';
import type { Feature } from '../features/shared/feature.js';
import { strategies } from '../features/strategies/feature.js';
import { subAgents } from '../features/sub-agents/feature.js';
import { telemetry } from '../features/telemetry/feature.js';
import { tools } from '../features/tools/feature.js';
import { web } from '../features/web/feature.js';
import { webhooks } from '../features/webhooks/feature.js';
import { skills } from '../features/skills/feature.js';
import { memory } from '../features/memory/feature.js';
import { protocols } from '../features/protocols/feature.js';
import { browsers } from '../features/browsers/feature.js';

/** Every feature of the service. They take their turns in this order, and their tools are listed in it. */
export const FEATURES: Feature[] = [
  callbacks,
  apps,
  tools,
  sleep,
  signals,
  orientation,
  setup,
  git,
  web,
  housekeeping,
  skills,
  remote,
  memory,
  subAgents,
  strategies,
  codingCli,
  agents,
  middleware,
  schedules,
  approvalLinks,
  webhooks,
  slack,
  failures,
  overview,
  runSearch,
  recordings,
  feedback,
  backtests,
  protocols,
  browsers,
  telemetry,
  backup,
  demo,
];

/** The token of the features' plugins. They need the kernel and the kernel needs them, so the list is filled in after both exist. */
export const PLUGINS = Symbol('plugins');
