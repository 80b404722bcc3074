import { Injectable, type OnApplicationShutdown } from '@nestjs/common';
import type { AgentDefinition, ToolSpec } from '../../domain/definition.js';
import { isJsonObject } from '../../domain/json.js';
import { DEFAULT_AGENT_MEMORY, type Recalled } from '../../domain/memory.js';
import { durationMs, timestamp } from '../../domain/scalars.js';
import { type Briefer, type BriefingRequest, type Freezing, LiveConfig, Vault } from '../../kernel/index.js';
import { Chore } from '../../platform/service/chore.js';
import { type RunChange, Store } from '../../platform/store/store.js';
import { type Db, unpack } from '../../platform/store/tables.js';
import type { WorkerPlugin } from '../shared/feature.js';
import { describeBriefly } from './describe.js';
import { keyOf, redactorOf } from './entries.js';
import { searchText } from './full-text.js';
import { type Owner, type Source, ownerOf } from './scope.js';
import { memorySettings } from './settings.js';
import { Documents } from './sources/documents.js';
import { Notes } from './sources/notes.js';
import { Threads } from './sources/threads.js';
import { type Payer, Vectors } from './vectors.js';

/** Reciprocal rank fusion's usual constant. */
const RANK_OFFSET = 60;
const MAX_READ = 200;

export interface Question extends Payer {
  query: string;
  limit: number;
  /** The thread that is asking, which has its own transcript. */
  threadId?: string;
}

/** Recall from notes, documents and earlier threads, and the indexing behind it. */
@Injectable()
export class Memory implements WorkerPlugin, OnApplicationShutdown {
  readonly briefer: Briefer = {
    isWantedBy: ({ memory }) => memory?.recalls_automatically ?? false,
    brief: (request) => this.#brief(request),
  };
  /** One for each source, so that a large folder or a slow model holds up nothing else. */
  readonly chores: Chore[];
  readonly #sources: Source[];

  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly vault: Vault,
    readonly notes: Notes,
    private readonly threads: Threads,
    private readonly vectors: Vectors,
    documents: Documents,
  ) {
    this.#sources = [notes, documents, threads];
    const restMs = () => durationMs(memorySettings.of(live.current).index_every);
    const threadIndex = new Chore('memory of threads', restMs, (signal) => threads.sync(signal));
    this.chores = [
      threadIndex,
      new Chore('memory of documents', restMs, (signal) => documents.sync(signal)),
      new Chore('memory vectors', restMs, (signal) => vectors.fill(signal)),
    ];
    store.listen({
      onCommit({ run, events }) {
        const isIndexed = live.current.agents.get(run.agent)?.memory?.threads;
        if (isIndexed && events.some(({ type }) => type === 'run.completed')) threadIndex.wake();
      },
    });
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
    ownerOf({ tenant }, frozen, context);
    return frozen;
  }

  /** The best matches from all of the owner's sources, by words and by meaning. */
  async recall(owner: Owner, { query, limit, threadId, ...payer }: Question): Promise<Recalled[]> {
    if (!query.trim()) return [];
    const spaces = [...new Set(this.#sources.flatMap((source) => source.spacesOf(owner)).map(keyOf))];
    // The embedding model may be another provider's, and needs no secrets.
    const sent = memorySettings.of(this.live.current).embedding
      ? (await redactorOf(this.live, this.vault, owner.tenant))(query)
      : query;
    const rankings = await Promise.all([
      searchText(this.store, spaces, query),
      this.vectors.search(spaces, sent, payer),
    ]);
    return (await fuse(this.store.db, rankings, threadId)).slice(0, limit);
  }

  /** Lines of status with what bears on an input. */
  async #brief({ run, definition, context, query, meter, signal }: BriefingRequest): Promise<string[]> {
    if (!definition.memory?.recalls_automatically) return [];
    const question = { query, limit: definition.memory.auto_recall, threadId: run.thread_id, meter, signal };
    const found = await this.recall(ownerOf(run, definition, context), question);
    return found.map((each) => describeBriefly(each, query));
  }

  onRunEnd(change: RunChange): Promise<void> {
    return this.threads.enqueue(change);
  }

  async onApplicationShutdown(): Promise<void> {
    await Promise.all(this.chores.map((chore) => chore.stop()));
  }
}

function usesMemory({ name, source }: ToolSpec): boolean {
  return source.type === 'code' && ['remember', 'recall', 'forget'].includes(name);
}

/** `remember` shows its `shared` argument only to a run that has such spaces, and names them. */
function offerSharedSpaces(tool: ToolSpec, spaces: string[]): ToolSpec {
  if (!usesMemory(tool) || !isJsonObject(tool.parameters.properties)) return tool;
  const { shared, ...others } = tool.parameters.properties;
  if (!isJsonObject(shared)) return tool;
  const properties = spaces.length > 0 ? { ...others, shared: { ...shared, enum: spaces } } : others;
  return { ...tool, parameters: { ...tool.parameters, properties } };
}

/** One list from several rankings, whose scores do not compare. A text that is there twice comes once. */
export async function fuse(db: Db, rankings: number[][], exceptRef?: string): Promise<Recalled[]> {
  const scores = new Map<number, number>();
  for (const ranking of rankings)
    ranking.forEach((seq, at) => scores.set(seq, (scores.get(seq) ?? 0) + 1 / (RANK_OFFSET + at + 1)));
  const best = [...scores]
    .sort(([, a], [, b]) => b - a)
    .slice(0, MAX_READ)
    .map(([seq]) => seq);
  if (best.length === 0) return [];
  const rows = await db
    .selectFrom('memory_entries')
    .select(['seq', 'source', 'ref', 'text', 'updated_at'])
    .where('seq', 'in', best)
    .execute();
  const distinct = new Map<string, Recalled>();
  for (const row of rows.sort((a, b) => best.indexOf(a.seq) - best.indexOf(b.seq))) {
    const [ref, text] = [unpack(row.ref), unpack(row.text)];
    const wording = text
      .toLowerCase()
      .replace(/[.!。]$/, '')
      .replace(/\s+/g, ' ');
    if (ref !== exceptRef && !distinct.has(wording))
      distinct.set(wording, { source: row.source, ref, text, updated_at: timestamp(row.updated_at) });
  }
  return [...distinct.values()];
}
