import { Injectable } from '@nestjs/common';
import { indexWords } from '../../kernel/index.js';
import { Chore } from '../../platform/service/chore.js';
import { Store } from '../../platform/store/store.js';
import type { Feature, WorkerPlugin } from '../shared/feature.js';

/** Most short runs have ended by the next pass, and so are indexed once. */
const REST_MS = 5000;

@Injectable()
class Indexer implements WorkerPlugin {
  readonly chores = [new Chore('run search', REST_MS, (signal) => indexWords(this.store, { signal }))];

  constructor(private readonly store: Store) {}
}

/** Indexes runs' words in the background, so that a search has few left to index before it can answer. */
export const runSearch: Feature = { plugin: Indexer };
