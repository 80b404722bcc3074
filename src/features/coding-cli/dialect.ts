import { posix } from 'node:path';
import type { ModelSpec } from '../../domain/definition.js';
import type { JsonObject } from '../../domain/json.js';
import type { Prompt } from '../../domain/prompt.js';
import type { ModelReply, ToolCall } from '../../domain/transcript.js';
import { PLACES_INSIDE } from '../../platform/sandbox/isolation.js';

/** The name by which a CLI knows our MCP server. */
export const SERVER = 'perdure';
/** The server's tool for Claude Code's permission prompts. */
export const PERMIT_TOOL = 'perdure-permit';

/** A request for a model, with nothing but text and client tools: no server tool, URL or dearer tier survives. */
export interface WireRequest extends Pick<Prompt, 'instructions' | 'tools'> {
  entries: ({ role: 'user'; text: string } | { role: 'assistant'; text: string; callIds: string[] })[];
  results: Map<string, WireResult>;
}

export interface WireResult {
  text: string;
  isError: boolean;
  /** In base64. */
  images: string[];
}

export interface WireCall extends Pick<ToolCall, 'id' | 'name'> {
  input: JsonObject;
  /** It is one of ours, which the CLI reaches over MCP. */
  isServed: boolean;
}

export interface WireReply extends Pick<ModelReply, 'text' | 'stop' | 'usage'> {
  id: string;
  calls: WireCall[];
}

export type WireEvent = { type: string } & JsonObject;

/** The protocol in which a CLI calls its model. */
export interface Wire {
  path: string;
  /** Throws a `ZodError`. */
  read(body: unknown): WireRequest;
  write(reply: WireReply): WireEvent[];
  /** What makes the CLI compact its conversation. With no `status`, it goes in a stream. */
  overflow: { status?: number; event: WireEvent };
}

/** One of the CLI's own tools. Policy, approvals and the record know it as the built-in tool that does the same. */
export interface OwnTool {
  as: string;
  toOurs(input: JsonObject): JsonObject;
  /** All that the CLI runs the call with: the arguments that were judged, and of `input` only what cannot change the call's effect or reach. */
  toTheirs(args: JsonObject, input: JsonObject): JsonObject;
}

export type Permit = { isAllowed: true; input: JsonObject } | { isAllowed: false; reason: string };

export interface Launch {
  /** The gateway's address inside the sandbox. */
  url: string;
  /** A fresh folder for the CLI's own state. */
  home: string;
  model: ModelSpec;
  ownTools: string[];
  commandTimeoutMs: number;
}

export interface Dialect {
  title: string;
  npmPackage: string;
  /** Where npm puts the binary for Linux, under `node_modules`. It needs nothing else, not even Node.js. */
  linuxBinary(arch: string): string;
  wire: Wire;
  own: Record<string, OwnTool>;
  /** Tools of the CLI's that can start nothing. They are offered too, and their calls are not steps. */
  harmless?: string[];
  /** The task comes on standard input. `files` go in `home`. */
  launch(setup: Launch): { args: string[]; env: Record<string, string>; files: Record<string, string> };
  /** For a CLI that does not ask before its own calls: what it is handed in place of the model's call. */
  vet?(call: WireCall, permit: (input: JsonObject) => Promise<Permit>): Promise<JsonObject>;
  /** Added to the run's one warning about controls that work differently under this CLI. */
  caveats: string;
}

/** The CLI's timeouts are this long, so that it does not give up while a person decides. */
export const CLI_TIMEOUT_MS = 24 * 3_600_000;

/** Writes a path as rules on `path` do: relative to the workspace, or absolute if it is outside. */
export function pathInWorkspace(path: string): string {
  const absolute = posix.resolve(PLACES_INSIDE.workspace, path);
  const relative = posix.relative(PLACES_INSIDE.workspace, absolute);
  return relative.split('/')[0] === '..' ? absolute : relative || '.';
}

export function pick(input: JsonObject, keys: string[]): JsonObject {
  return Object.fromEntries(Object.entries(input).filter(([key]) => keys.includes(key)));
}

/**
 * A tool that differs from ours only in what its arguments are called. `names` maps ours to its own. `harmless` are
 * its other arguments that are passed on though nobody has judged them, and the rest are dropped.
 */
export function renamed(as: string, names: Record<string, string>, harmless: string[] = []): OwnTool {
  const mapped = (from: JsonObject, pairs: string[][], pathOf: (path: string) => string, pathKey?: string) =>
    Object.fromEntries(
      pairs.flatMap(([to = '', name = '']) => {
        const value = from[name];
        if (value === undefined) return [];
        return [[to, name === pathKey && typeof value === 'string' ? pathOf(value) : value]];
      }),
    );
  const pairs = Object.entries(names);
  const reversed = pairs.map((pair) => pair.toReversed());
  return {
    as,
    toOurs: (input) => mapped(input, pairs, pathInWorkspace, names.path),
    toTheirs: (args, input) => ({
      ...pick(input, harmless),
      ...mapped(args, reversed, (path) => posix.resolve(PLACES_INSIDE.workspace, path), 'path'),
    }),
  };
}
