import type { ModelSpec } from '../../domain/definition.js';
import type { JsonObject } from '../../domain/json.js';
import type { ModelReply, ToolCall } from '../../domain/transcript.js';
import type { Prompt } from '../../domain/prompt.js';

/** The name that a CLI knows our MCP server by, and its tool for Claude Code's permission prompts. */
export const [SERVER, PERMIT_TOOL] = ['perdure', 'perdure-permit'];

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
  /** Of the gateway, in the sandbox. */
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
  /** Offered beside its own tools, though their calls are no steps: they can start nothing. */
  harmless?: string[];
  /** The task comes on standard input. `files` go in `home`. */
  launch(setup: Launch): { args: string[]; env: Record<string, string>; files: Record<string, string> };
  /** For a CLI that does not ask before its own calls: what it is handed in place of the model's call. */
  vet?(call: WireCall, permit: (input: JsonObject) => Promise<Permit>): Promise<JsonObject>;
  /** What the run is told, once, of the controls that work otherwise here. */
  caveats: string;
}

/** A wait for a person is no reason for the CLI to give up. */
export const PATIENCE_MS = 24 * 3_600_000;
