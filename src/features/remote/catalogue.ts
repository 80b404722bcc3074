import MiniSearch from 'minisearch';
import { stemmer } from 'stemmer';
import { z } from 'zod';
import type { ToolSpec } from '../../domain/definition.js';
import { JsonObject } from '../../domain/json.js';
import { MAX_RESULT_CHARS } from '../../domain/step.js';
import { sliceText } from '../../domain/text.js';
import { toJsonSchema } from '../../domain/tool-schema.js';
import { type ToolCall, readArguments } from '../../domain/transcript.js';
import { repairArguments } from '../../kernel/index.js';
import { Slices } from '../../platform/workspace/disk.js';
import { inlineSchema, resolverOf } from './inline-schema.js';

// Lets a model search for tools and call them, when a run has more than its prompt should hold.

export const SEARCH_TOOLS = 'search_tools';
export const CALL_ENDPOINT = 'call_endpoint';

const MAX_MATCHES = 20;
const SUMMARY_CHARS = 200;
/** The rest of a result is kept for the tools that are only named, each with its summary and a note. */
const ROOM_FOR_SCHEMAS = MAX_RESULT_CHARS - MAX_MATCHES * 3 * SUMMARY_CHARS;

const Search = z.object({
  query: z.string().min(1).max(1000).describe('What you want to do, in a few words, or a tool’s name'),
  limit: z.int().min(1).max(MAX_MATCHES).default(5),
});
const SEARCH_SCHEMA = toJsonSchema(Search);
const Endpoint = z.object({ name: z.string(), arguments: JsonObject.optional() });
const ENDPOINT_SCHEMA = toJsonSchema(Endpoint);

export function catalogueTools(unlisted: ToolSpec[]): ToolSpec[] {
  const counts = new Map<string, number>();
  for (const { source } of unlisted)
    if (source.type === 'remote') counts.set(source.server, (counts.get(source.server) ?? 0) + 1);
  const sizes = [...counts].map(([server, count]) => `${server} (${count})`).join(', ');
  const spec = (name: string, description: string, parameters: JsonObject): ToolSpec => ({
    name,
    description,
    parameters,
    hasOwnSchema: true,
    effect: 'read',
    requires_approval: false,
    timeout_ms: 60_000,
    source: { type: 'catalogue' },
  });
  return [
    spec(SEARCH_TOOLS, `Find further tools, with their parameters, among those of: ${sizes}.`, SEARCH_SCHEMA),
    spec(CALL_ENDPOINT, `Call a tool that ${SEARCH_TOOLS} has found.`, ENDPOINT_SCHEMA),
  ];
}

/** The call that a `call_endpoint` stands for. */
export function unwrapEndpoint(call: ToolCall, tools: ToolSpec[]): ToolCall {
  if (call.name !== CALL_ENDPOINT) return call;
  const read = readArguments(call);
  const inner = read.ok ? Endpoint.safeParse(repairArguments(ENDPOINT_SCHEMA, read.value)).data : undefined;
  const tool =
    inner &&
    tools.find(({ name, real_name, isUnlisted }) => isUnlisted && [name, real_name].includes(inner.name));
  return tool ? { ...call, name: tool.name, arguments: JSON.stringify(inner.arguments ?? {}) } : call;
}

/** Keyed by the first unlisted tool, which is the same object for as long as its definition is cached. */
const indexes = new WeakMap<ToolSpec, Promise<MiniSearch>>();

export async function callCatalogue(tools: ToolSpec[], name: string, args: JsonObject): Promise<string> {
  const unlisted = tools.filter((tool) => tool.isUnlisted);
  const [first] = unlisted;
  // A `call_endpoint` that names a known tool was unwrapped earlier, and never gets here.
  if (name === CALL_ENDPOINT || !first)
    throw new Error(`There is no such endpoint. Find its exact name with ${SEARCH_TOOLS}.`);
  const { query, limit } = Search.parse(args);
  const index = indexes.get(first) ?? indexOf(unlisted);
  indexes.set(first, index);
  const found = (await index).search(query, { boost: { name: 2 }, prefix: (term) => term.length > 3 });
  const named = unlisted.find((tool) => [tool.name, tool.real_name].includes(query.trim()));
  const matches = named ? [named] : found.slice(0, limit).flatMap(({ id }) => unlisted[Number(id)] ?? []);
  return describeMatches(matches) || 'No tool matches. Other words might.';
}

/** A line of JSON for each tool. A schema is never cut: one that has no room is left for a search of its own. */
function describeMatches(tools: ToolSpec[]): string {
  let room = ROOM_FOR_SCHEMAS;
  const lines = tools.map((tool, rank) => {
    const { name, description, parameters } = tool;
    const whole = JSON.stringify({ name, description, parameters });
    const line = whole.length <= room ? whole : rank === 0 ? simplified(tool) : undefined;
    room -= line?.length ?? 0;
    const summary = sliceText(description, 0, SUMMARY_CHARS).text;
    const note = 'Search for its name to get its parameters.';
    return line ?? JSON.stringify({ name, description: summary, note });
  });
  return lines.join('\n');
}

/** Describes a tool whose schema would not fit in a result even alone. */
function simplified({ name, description, parameters }: ToolSpec): string {
  try {
    return JSON.stringify({
      name,
      description,
      parameters: inlineSchema(parameters, { resolve: resolverOf(() => parameters) }),
      note: 'The schema is very large, so its finer details are left out.',
    });
  } catch {
    // It has a reference that only a validator can follow, such as one to an anchor.
    return JSON.stringify({ name, description, note: 'Its schema is too large to show.' });
  }
}

async function indexOf(tools: ToolSpec[]): Promise<MiniSearch> {
  const index = new MiniSearch({
    fields: ['name', 'description'],
    tokenize: (text) => text.replace(/(\p{Ll})(\p{Lu})/gu, '$1 $2').match(/\p{sc=Han}|[\p{L}\p{N}]+/gu) ?? [],
    processTerm: (term) => stemmer(term.toLowerCase()),
  });
  const slices = new Slices(undefined);
  for (const [id, { name, real_name, description }] of tools.entries()) {
    if (slices.isDue) await slices.pause();
    index.add({ id, name: real_name ?? name, description });
  }
  return index;
}
