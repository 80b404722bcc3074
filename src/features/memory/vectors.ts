import { Injectable } from '@nestjs/common';
import { sql } from 'kysely';
import { backoffMs } from '../../domain/backoff.js';
import type { EmbeddingSettings } from '../../domain/memory.js';
import { durationMs } from '../../domain/scalars.js';
import { messageOf } from '../../domain/text.js';
import { type Config, LiveConfig, type Meter, NoRoom, NotBilled, meterOfTenant } from '../../kernel/index.js';
import { describeUnset } from '../../platform/secrets/secrets.js';
import { Log } from '../../platform/service/log.js';
import { Store } from '../../platform/store/store.js';
import { type EntryRow, unpack } from '../../platform/store/tables.js';
import { digestOf } from './entries.js';
import { memorySettings } from './settings.js';

/** What usage is listed under when no run asked for the call. */
export const MEMORY_AGENT = '_memory';
/** How long an entry is left to whoever is embedding it. Longer than any call. */
export const LEASE_MS = 90_000;
const TIMEOUT_MS = { waitedFor: 5000, background: 60_000 };
const RECHECK_MS = 10 * 60_000;
const MAX_BACKOFF_MS = 60 * 60_000;
const BATCH = 32;
/** The search is exact, and so takes time in step with this. */
const MAX_COMPARED = 20_000;
const MAX_NEAREST = 50;
/** A text has no more tokens than bytes, apart from the few that a model adds around it. */
const SPARE_TOKENS = 8;

type Pending = Pick<EntryRow, 'seq' | 'tenant' | 'text' | 'embed_failures'>;
const PENDING = ['seq', 'tenant', 'text', 'embed_failures'] as const;

/** Search by meaning. Memory works without it, so a failure here is logged and made up for later. */
@Injectable()
export class Vectors {
  #extension: { isReady: Promise<boolean>; retryAt: number } | undefined;
  #checked = { key: '', at: 0 };

  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly log: Log,
  ) {}

  /** Entries of these spaces that are like `query`, nearest first. */
  async search(spaces: string[], query: string, payer: Payer): Promise<number[]> {
    const { db, search } = this.store;
    try {
      const embedder = await this.#embedder();
      if (!embedder) return [];
      const own = db.selectFrom('memory_vectors').where('model', '=', embedder.key);
      if (!(await own.select('seq').where('space', 'in', spaces).limit(1).executeTakeFirst())) return [];
      const [vector = []] = await embedder.embed('query', [query], payer, TIMEOUT_MS.waitedFor);
      const found: { seq: number; distance: number }[] = [];
      for (const space of spaces) {
        const latest = own
          .select(['seq', search.distanceTo(vector).as('distance')])
          .where('space', '=', space)
          .where('dimensions', '=', vector.length)
          .orderBy('seq', 'desc')
          .limit(MAX_COMPARED);
        const nearest = db.selectFrom(latest.as('latest')).selectAll().orderBy('distance').limit(MAX_NEAREST);
        found.push(...(await nearest.execute()));
      }
      return found
        .filter(({ distance }) => 1 - distance >= embedder.minSimilarity)
        .sort((a, b) => a.distance - b.distance)
        .map(({ seq }) => seq);
    } catch (error) {
      this.#warn(error, 'recalled by full text alone');
      return [];
    }
  }

  /** Embeds a note that its writer has just stored under a lease. */
  async embedNote(noteId: string, payer: Payer): Promise<void> {
    const { db } = this.store;
    const embedder = await this.#embedder();
    const notes = await db
      .selectFrom('memory_entries')
      .select(PENDING)
      .where('note_id', '=', noteId)
      .where('embed_at', 'is not', null)
      .execute();
    if (!embedder || notes.length === 0) return;
    await this.#embed(embedder, notes, payer, TIMEOUT_MS.waitedFor).catch((error: unknown) =>
      this.#warn(error, 'a note will be embedded later'),
    );
  }

  /** Embeds all that is due, at each tenant's expense. Throws at the first call that fails. */
  async fill(signal: AbortSignal): Promise<void> {
    const withoutRoom: string[] = [];
    while (!signal.aborted) {
      const embedder = await this.#embedder();
      if (!embedder) return;
      await this.#queueMissing(embedder);
      const batch = await this.#claim(withoutRoom);
      const tenant = batch[0]?.tenant;
      if (tenant === undefined) return;
      const meter = meterOfTenant(this.store, this.live, tenant, MEMORY_AGENT);
      await this.#embed(embedder, batch, { meter, signal }, TIMEOUT_MS.background).catch((error: unknown) => {
        if (!(error instanceof NoRoom)) throw error;
        withoutRoom.push(tenant);
        this.#warn(error, `the entries of "${tenant}" will be embedded later`);
      });
    }
  }

  async #embedder(): Promise<Embedder | undefined> {
    const config = this.live.current;
    const { embedding } = memorySettings.of(config);
    if (!embedding) return undefined;
    if (!this.#extension || this.#extension.retryAt < Date.now()) {
      const extension = {
        retryAt: Infinity,
        isReady: this.store.search.enableVectors().then(
          () => true,
          (error: unknown) => {
            extension.retryAt = Date.now() + RECHECK_MS;
            this.#warn(error, 'memory is searched by full text alone');
            return false;
          },
        ),
      };
      this.#extension = extension;
    }
    return (await this.#extension.isReady) ? embedderOf(config, embedding) : undefined;
  }

  /** Queues entries with no vector of this model. It repeats, since a worker may still have the old config. */
  async #queueMissing({ key }: Embedder): Promise<void> {
    const now = Date.now();
    if (this.#checked.key === key && now < this.#checked.at + RECHECK_MS) return;
    await this.store.transact(async (tx) => {
      await tx.lockName('memory vectors');
      await sql`update memory_entries set embed_at = ${now} where embed_at is null and not exists (
        select 1 from memory_vectors as v where v.seq = memory_entries.seq and v.model = ${key})`.execute(
        tx.db,
      );
    });
    this.#checked = { key, at: now };
  }

  /** One tenant's entries, leased so that no other worker pays for them too. */
  #claim(exceptTenants: string[]): Promise<Pending[]> {
    return this.store.transact(async (tx) => {
      await tx.lockName('memory vectors');
      const due = await tx.db
        .selectFrom('memory_entries')
        .select(PENDING)
        .where('embed_at', '<=', Date.now())
        .$if(exceptTenants.length > 0, (query) => query.where('tenant', 'not in', exceptTenants))
        .orderBy('embed_at')
        .limit(BATCH)
        .execute();
      const [first] = due;
      if (!first) return [];
      // Batches shrink with each failure, until a text that the model refuses holds up no other.
      const size = Math.ceil(BATCH / 4 ** first.embed_failures) || 1;
      const batch = due
        .filter((row) => row.tenant === first.tenant && row.embed_failures === first.embed_failures)
        .slice(0, size);
      await this.#schedule(batch, { embed_at: Date.now() + LEASE_MS }, tx.db);
      return batch;
    });
  }

  async #embed(embedder: Embedder, batch: Pending[], payer: Payer, timeoutMs: number): Promise<void> {
    const texts = batch.map(({ text }) => unpack(text));
    const vectors = await embedder
      .embed('document', texts, payer, timeoutMs)
      .catch(async (error: unknown) => {
        const failures = batch[0]?.embed_failures ?? 0;
        const firstMs = durationMs(memorySettings.of(this.live.current).index_every);
        const retryAt = Date.now() + backoffMs(failures + 1, { firstMs, longestMs: MAX_BACKOFF_MS });
        const isBlameless = error instanceof NoRoom || payer.signal?.aborted;
        await this.#schedule(
          batch,
          isBlameless ? { embed_at: Date.now() } : { embed_at: retryAt, embed_failures: failures + 1 },
        );
        throw error;
      });
    await this.store.transact(async ({ db }) => {
      // The update returns the entries that still exist, and locks them until the commit.
      const kept = await this.#schedule(batch, { embed_at: null, embed_failures: 0 }, db);
      const rows = kept.map(({ seq, space }) => {
        const vector = vectors[batch.findIndex((entry) => entry.seq === seq)] ?? [];
        const embedding = this.store.search.packVector(vector);
        return { seq, space, model: embedder.key, dimensions: vector.length, embedding };
      });
      if (rows.length > 0)
        await db
          .insertInto('memory_vectors')
          .values(rows)
          .onConflict((conflict) => conflict.doNothing())
          .execute();
    });
  }

  #schedule(
    batch: Pending[],
    change: Partial<Pick<EntryRow, 'embed_at' | 'embed_failures'>>,
    db = this.store.db,
  ) {
    const seqs = batch.map(({ seq }) => seq);
    return db
      .updateTable('memory_entries')
      .set(change)
      .where('seq', 'in', seqs)
      .returning(['seq', 'space'])
      .execute();
  }

  #warn(error: unknown, outcome: string): void {
    this.log.warn(`${outcome}: ${messageOf(error)}`);
  }
}

/** Who pays for a call, and what stops it. */
export interface Payer {
  meter: Meter;
  signal?: AbortSignal;
}

export interface Embedder {
  /** Vectors compare only if they were made under the same key. */
  key: string;
  minSimilarity: number;
  embed(side: 'query' | 'document', texts: string[], payer: Payer, timeoutMs: number): Promise<number[][]>;
}

function embedderOf(config: Config, settings: EmbeddingSettings): Embedder {
  const model = config.models.find(settings.model);
  const provider = config.models.connectionOf(model.provider);
  const apiKey = config.secrets.variable(provider?.api_key_env);
  return {
    key: digestOf([model.provider, model.id, model.params, settings.document_prefix]),
    minSimilarity: settings.min_similarity,
    async embed(side, texts, { meter, signal }, timeoutMs) {
      if (!provider) throw new Error(`The provider "${model.provider}" is not in the config.`);
      if (provider.api_key_env && !apiKey) throw new Error(describeUnset(provider.api_key_env));
      const connection = { settings: provider, apiKey, env: config.secrets.env };
      const input = texts.map(
        (text) => settings[`${side}_prefix`] + text.toWellFormed().replaceAll('\0', ' '),
      );
      return meter({
        model,
        inputTokens: input.reduce((sum, text) => sum + Buffer.byteLength(text) + SPARE_TOKENS, 0),
        async make() {
          // Loaded late, since it brings OpenAI's SDK.
          const { requestEmbeddings } = await import('../../platform/models/embeddings.js');
          // Not AbortSignal.timeout: within `any`, Node may collect it before it fires.
          const deadline = new AbortController();
          const timer = setTimeout(() => deadline.abort(), timeoutMs);
          const stop = AbortSignal.any([deadline.signal, ...(signal ? [signal] : [])]);
          const result = await requestEmbeddings(connection, model, input, stop).finally(() =>
            clearTimeout(timer),
          );
          if (result.ok) return { value: result.vectors, inputTokens: result.inputTokens };
          throw new (result.mayBeBilled ? Error : NotBilled)(config.secrets.redact(result.message));
        },
      });
    },
  };
}
