import { z } from 'zod';
import { JsonObject } from './json.js';
import { Duration, Name, PageLimit, Timestamp, durationMs } from './scalars.js';
import { SubjectName } from './token.js';
import { orString, writtenAs } from './written.js';

const MAX_NOTE_CHARS = 4000;
export const MAX_QUERY_CHARS = 2000;
export const MAX_KEY_CHARS = 256;

/** The key of a run's `context` that names the person whom it serves. */
export const END_USER = 'end_user';

const EmbeddingSettings = z.strictObject({
  model: z
    .string()
    .min(1)
    .describe('A name under `models`, or `PROVIDER/ID`. Its provider must serve OpenAI’s `/embeddings`'),
  min_similarity: z
    .number()
    .min(-1)
    .max(1)
    .default(0.3)
    .describe('A passage that is less similar to the query than this is no match'),
  query_prefix: z
    .string()
    .default('')
    .describe('Text to put before each query, for models that expect it, such as E5’s `query: `'),
  document_prefix: z
    .string()
    .default('')
    .describe('Text to put before each passage, such as E5’s `passage: `'),
});
export type EmbeddingSettings = z.infer<typeof EmbeddingSettings>;

/** The config's `memory`. */
export const MemorySettings = z.strictObject({
  embedding: orString(EmbeddingSettings.optional(), (model) => ({ model })).describe(
    'The model that lets memory search by meaning as well as by words. A string is short for `{ model }`',
  ),
  documents: z
    .record(Name, z.string().min(1))
    .default({})
    .describe(
      'Sources that agents can search, by name: the path of a folder, or `mcp:SERVER` for an MCP server’s resources',
    ),
  index_every: Duration.refine((every) => durationMs(every) >= 50, 'use 50ms or more')
    .default('15s')
    .describe('How often a worker looks for changed files and missing vectors'),
});

const AgentMemorySettings = z.strictObject({
  // One placeholder only: with two, different pairs of values could spell the same key.
  scope: z
    .string()
    .regex(
      /^(user|agent|[^$]*\$\{context\.[^}]+\}[^$]*)$/,
      'expected "user", "agent", or a key with one placeholder, such as "${context.user_id}"',
    )
    .default('user')
    .describe(
      'Whose notes and threads a run sees: `user`, `agent`, or a key with one placeholder, such as `${context.user_id}`',
    ),
  auto_recall: z
    .int()
    .min(0)
    .max(20)
    .default(5)
    .describe('How many matches the model is shown without asking. With `0`, it must call `recall`'),
  documents: z.array(Name).default([]).describe('The names under `memory.documents` that the agent searches'),
  threads: z
    .boolean()
    .default(false)
    .describe('Whether completed runs are indexed, and recalled in other threads of the same scope'),
});

export const DEFAULT_AGENT_MEMORY = AgentMemorySettings.parse({});

/** An agent's `memory`. `true`, or a section with nothing in it, takes the defaults. */
export const AgentMemory = writtenAs(
  z.union([z.literal(true), AgentMemorySettings, z.null()]),
  z.preprocess((value) => (value === true || value === null ? {} : value), AgentMemorySettings.optional()),
);

/** What a run may recall, and where its notes go. `scope` keeps its placeholder, so runs share a definition. */
export interface FrozenMemory extends z.infer<typeof AgentMemorySettings> {
  /** Whether the status shows what bears on each input. */
  recalls_automatically: boolean;
  /** The note spaces of its preloaded skills. */
  shared: string[];
}

export const SourceKind = z.enum(['note', 'document', 'thread']);
export type SourceKind = z.infer<typeof SourceKind>;

export const Scope = z.string().regex(
  // It is published in the OpenAPI document, and only JavaScript reads `[^]`.
  new RegExp(
    `^((agent|key|shared):|user:[\\w-]{1,64}/|subject:[!-.0-~]{1,2304}/)[\\s\\S]{1,${MAX_KEY_CHARS}}$`,
  ),
  'expected "agent:NAME", "user:AGENT/USER", "key:VALUE", "subject:SUBJECT/VALUE" or "shared:NAME"',
);

export const NoteText = z.string().trim().min(1).max(MAX_NOTE_CHARS);
export const QueryText = z.string().min(1).max(MAX_QUERY_CHARS);
export const RecallLimit = z.int().min(1).max(20).default(8);

export const Note = z.object({
  id: z.string(),
  scope: z.string(),
  text: z.string(),
  run_id: z.string().nullable().describe('The run that wrote it, which may since have been deleted'),
  created_at: Timestamp,
  updated_at: Timestamp,
});
export type Note = z.infer<typeof Note>;

export const NoteQuery = z.strictObject({
  scope: Scope.optional(),
  limit: PageLimit,
  cursor: z.coerce.number().int().min(0).optional(),
});
export type NoteQuery = z.infer<typeof NoteQuery>;

export const RecallRequest = z.strictObject({
  agent: Name,
  context: JsonObject.default({}),
  subject: SubjectName.optional().describe('Searches as a run of this user’s token would'),
  query: QueryText,
  limit: RecallLimit,
});

export const Recalled = z.object({
  source: SourceKind,
  ref: z.string().describe('The note’s id, the document’s folder and path, or the thread’s id'),
  text: z.string(),
  updated_at: Timestamp,
});
export type Recalled = z.infer<typeof Recalled>;

/** Returns the server of a `memory.documents` entry of the form `mcp:SERVER`, or nothing for a folder. */
export function serverOfDocuments(entry: string): string | undefined {
  return /^mcp:(.+)$/.exec(entry)?.[1];
}
