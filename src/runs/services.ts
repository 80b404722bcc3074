import type { Logger } from 'pino';
import type { Config } from '../config/config.js';
import type { Store } from '../store/store.js';
import type { DeltaWriter } from './deltas.js';
import type { Workspaces } from '../workspace/workspaces.js';

export interface Services {
  store: Store;
  /** It may be another at each reading. */
  readonly config: Config;
  deltas: DeltaWriter;
  workspaces: Workspaces;
  log: Logger;
}

/** Who is asking. */
export interface Caller {
  tenant: string;
  /** The name of the API key. */
  key: string;
}
