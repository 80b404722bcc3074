// Makes sure that a run can be rehearsed, and works out what its rehearsal is to be.
import { Injectable } from '@nestjs/common';
import { LRUCache } from 'lru-cache';
import type { BacktestSettings } from '../../domain/backtest.js';
import { REDACTED } from '../../domain/redaction.js';
import { Refusal } from '../../domain/refusal.js';
import { EMPTY_TREE } from '../../domain/workspace.js';
import {
  type Caller,
  type Config,
  type Frozen,
  LiveConfig,
  Rehearsals,
  definitionOf,
} from '../../kernel/index.js';
import { BlobMissing, keyOf } from '../../platform/store/blobs.js';
import { Store } from '../../platform/store/store.js';
import { type RunRow, pack, unpack } from '../../platform/store/tables.js';
import { referencesOf } from '../../platform/workspace/tree.js';

const LOOKS_AT_ONCE = 16;

/** What a backtest tries, on whose behalf, and under which config. */
export interface Experiment {
  caller: Caller;
  config: Config;
  settings: BacktestSettings;
}

@Injectable()
export class Preparer {
  /** Trees that were lately found whole. Runs share most of theirs. */
  readonly #whole = new LRUCache<string, true>({ max: 50_000, ttl: 60_000 });

  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly rehearsals: Rehearsals,
  ) {}

  /** The run under the candidate. Throws a `Refusal` that says why it cannot be rehearsed. */
  async candidateFor({ caller, config, settings }: Experiment, original: RunRow): Promise<Frozen> {
    const frozen = await this.rehearsals.freeze(caller, original, { ...settings, config });
    if (pack(frozen.context).includes(REDACTED))
      throw new Refusal(
        'invalid_request',
        'Its context is masked, so its tools would be given other values than it meant.',
      );
    return frozen;
  }

  /** The run under the agent as it is deployed. If that is what is being tried, it is the agent as the run had it. */
  async controlFor({ caller, config, settings }: Experiment, original: RunRow): Promise<Frozen> {
    const deployed = this.live.current;
    const frozen = await this.rehearsals.freeze(caller, original, { config: deployed });
    const { agent = original.agent, model, instructions } = settings;
    const triesDeployed = config === deployed && agent === original.agent && !model && !instructions;
    return triesDeployed ? { ...frozen, definition: await definitionOf(this.store.db, original) } : frozen;
  }

  /** Throws a `Refusal` if any file, image or long result of the run or its sub-agents is no longer stored. */
  async requireBlobs(original: RunRow): Promise<void> {
    const { db } = this.store;
    const runs = db.selectFrom('runs').select('id');
    const tree = runs.where('id', '=', original.id).unionAll(runs.where('root_run_id', '=', original.id));
    const steps = await db
      .selectFrom('steps')
      .select(['workspace', 'images', 'whole_blob'])
      .where('run_id', 'in', tree)
      .where((eb) => eb(eb.fn.coalesce('workspace', 'images', 'whole_blob'), 'is not', null))
      .execute();
    const messages = db.selectFrom('messages').select('images').where('run_id', '=', original.id);
    const shown = [...steps, ...(await messages.where('images', 'is not', null).execute())];
    try {
      for (const state of [original.base_workspace, ...steps.map(({ workspace }) => workspace)])
        await this.#requireTree(unpack(state)?.tree ?? EMPTY_TREE);
      const images = shown.flatMap(({ images: stored }) => unpack(stored) ?? []);
      const results = steps.flatMap(({ whole_blob }) => unpack(whole_blob) ?? []);
      await this.#requireFiles([...images, ...results].map(({ hash }) => hash));
    } catch (error) {
      if (!(error instanceof BlobMissing)) throw error;
      throw new Refusal('invalid_request', 'Some of its files or results are no longer stored.');
    }
  }

  async #requireTree(hash: string): Promise<void> {
    if (hash === EMPTY_TREE || this.#whole.has(hash)) return;
    const { trees, files } = await referencesOf(this.store.blobs, hash);
    await this.#requireFiles(files);
    for (const each of trees) await this.#requireTree(each);
    this.#whole.set(hash, true);
  }

  async #requireFiles(hashes: string[]): Promise<void> {
    const { blobs } = this.store;
    // A blob that is not in its place may be in the trash, where a read finds it.
    const require = async (hash: string) => (await blobs.objects.has(keyOf(hash))) || blobs.read(hash);
    for (let from = 0; from < hashes.length; from += LOOKS_AT_ONCE)
      await Promise.all(hashes.slice(from, from + LOOKS_AT_ONCE).map(require));
  }
}
