import type { AgentDefinition } from '../domain/definition.js';
import { DEFAULT_AGENT_MEMORY, type Recalled } from '../domain/memory.js';
import { durationMs } from '../domain/scalars.js';
import { messageOf } from '../domain/text.js';
import type { BriefingRequest } from '../runs/briefing.js';
import type { Freezing } from '../runs/freeze.js';
import type { Foundation } from '../runs/services.js';
import type { RunChange } from '../store/run-change.js';
import type { RunRow } from '../store/tables.js';
import { Chore } from './chore.js';
import { describeBriefly } from './describe.js';
import type { Payer } from './embedder.js';
import { keyOf, redactorOf } from './entries.js';
import { searchText } from './full-text.js';
import { fuse } from './fuse.js';
import { offerSharedSpaces, usesMemory } from './offer.js';
import { type Owner, ownerOf } from './scope.js';
import { Documents } from './sources/documents.js';
import { Notes } from './sources/notes.js';
import type { Source } from './sources/source.js';
import { Threads } from './sources/threads.js';
import { Vectors } from './vectors.js';

export interface Question extends Payer {
  query: string;
  limit: number;
  /** The thread that is asking, which has its own transcript. */
  threadId?: string;
}

export class Memory {
  readonly notes: Notes;
  readonly #threads: Threads;
  readonly #vectors: Vectors;
  readonly #sources: Source[];
  /** One each, so that a large folder or a slow model holds up nothing else. */
  readonly #chores = new Map<Source | Vectors, Chore>();

  constructor(private readonly services: Foundation) {
    this.#vectors = new Vectors(services);
    this.#threads = new Threads(services);
    this.notes = new Notes(services, this.#vectors);
    this.#sources = [this.notes, new Documents(services), this.#threads];
    for (const source of this.#sources) if (source.sync) this.#addChore(source, source.sync.bind(source));
    this.#addChore(this.#vectors, (signal) => this.#vectors.fill(signal));
  }

  /** Gives a new run its memory. Throws a `Refusal`. */
  freeze({ tenant, context, settings, definition }: Freezing): AgentDefinition {
    const shared = definition.skills?.memory ?? [];
    if (!settings.memory && shared.length === 0 && !definition.tools.some(usesMemory)) return definition;
    const own = settings.memory ?? DEFAULT_AGENT_MEMORY;
    const frozen = {
      ...definition,
      tools: definition.tools.map((tool) => offerSharedSpaces(tool, shared)),
      memory: { ...own, shared, recalls_automatically: own.auto_recall > 0 },
    };
    // A missing key is refused now, and not at the first recall.
    ownerOf(tenant, frozen, context);
    return frozen;
  }

  /** The best matches from all of the owner's sources, by words and by meaning. */
  async recall(owner: Owner, { query, limit, threadId, ...payer }: Question): Promise<Recalled[]> {
    const { store, config } = this.services;
    if (!query.trim()) return [];
    const spaces = [...new Set(this.#sources.flatMap((source) => source.spacesOf(owner)).map(keyOf))];
    // The embedding model may be another provider's, and needs no secrets.
    const sent = config.file.memory.embedding
      ? (await redactorOf(this.services, owner.tenant))(query)
      : query;
    const rankings = await Promise.all([
      searchText(store, spaces, query),
      this.#vectors.search(spaces, sent, payer),
    ]);
    return (await fuse(store.db, rankings, threadId)).slice(0, limit);
  }

  /** Lines of status with what bears on an input. */
  async brief({ run, definition, context, query, meter, signal }: BriefingRequest): Promise<string[]> {
    if (!definition.memory?.recalls_automatically) return [];
    const question = { query, limit: definition.memory.auto_recall, threadId: run.thread_id, meter, signal };
    const found = await this.recall(ownerOf(run.tenant, definition, context), question);
    return found.map((each) => describeBriefly(each, query));
  }

  /** Call within the transaction that ends a run. */
  runEnding(change: RunChange): Promise<void> {
    return this.#threads.enqueue(change);
  }

  /** Only a hint: a crash may come between a run's end and this. */
  runEnded({ agent }: RunRow): void {
    if (this.services.config.file.agents.get(agent)?.memory?.threads) this.#chores.get(this.#threads)?.wake();
  }

  /** Starts the indexing that goes on in the background of a worker. */
  start(): void {
    for (const chore of this.#chores.values()) chore.start();
  }

  async close(): Promise<void> {
    await Promise.all([...this.#chores.values()].map((chore) => chore.close()));
  }

  #addChore(of: Source | Vectors, work: (signal: AbortSignal) => Promise<void>): void {
    const pass = (signal: AbortSignal) =>
      work(signal).catch((error: unknown) => {
        if (!signal.aborted)
          this.services.log.warn(`indexing memory failed, and will be tried again: ${messageOf(error)}`);
      });
    this.#chores.set(of, new Chore(pass, () => durationMs(this.services.config.file.memory.index_every)));
  }
}
