import type { Space } from '../entries.js';
import type { Owner } from '../scope.js';

/** Something to recall from. A source keeps its entries in the one index, where all are ranked together. */
export interface Source {
  /** What of it this owner may recall. */
  spacesOf(owner: Owner): Space[];
  /** Brings its entries up to date. Several workers may be doing so at once. */
  sync?(signal: AbortSignal): Promise<void>;
}
