import type { Logger } from 'pino';
import type { Config } from '../config/config.js';
import type { Memory } from '../memory/memory.js';
import type { Remote } from '../remote/remote.js';
import type { Skills } from '../skills/skills.js';
import type { Store } from '../store/store.js';
import type { Telemetry } from '../telemetry/telemetry.js';
import type { DeltaWriter } from './deltas.js';
import type { Workspaces } from '../workspace/workspaces.js';
import type { Vault } from '../tenants/vault.js';

/** What the other services are built on. */
export interface Foundation {
  store: Store;
  /** It may be another at each reading. */
  readonly config: Config;
  deltas: DeltaWriter;
  workspaces: Workspaces;
  vault: Vault;
  telemetry: Telemetry;
  remote: Remote;
  log: Logger;
}

export interface Services extends Foundation {
  skills: Skills;
  memory: Memory;
}

/** What it takes to judge a call and to ask about it. */
export type Judging = Pick<Foundation, 'config' | 'vault'>;
