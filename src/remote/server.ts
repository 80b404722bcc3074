import type { Effect, RemoteSource, ToolSpec } from '../domain/definition.js';
import type { JsonObject } from '../domain/json.js';
import { type Lookup, type Placeholder, contextValue } from '../domain/template.js';
import type { CallContext, OwnCall } from '../tools/tool.js';
import type { Snapshot } from '../workspace/snapshot.js';

export interface RemoteTool {
  name: string;
  description: string;
  parameters: JsonObject;
  /** Unless the config says otherwise. */
  effect: Effect;
  /** A call may send files of the workspace. */
  readsFiles?: boolean;
  recipe?: unknown;
}

export interface Listing {
  tools: RemoteTool[];
  /** Each of a tool that is left out. */
  faults: { name: string; why: string }[];
}

/** One entry of `mcp_servers` or `apis`, as one run reaches it. */
export interface ToolServer {
  list(): Promise<Listing>;
  /** `files` are the workspace's, and only a tool that reads files gets them. */
  call(
    tool: ToolSpec & { source: RemoteSource },
    args: JsonObject,
    call: OwnCall,
    files?: Snapshot,
  ): Promise<string>;
}

/** The variable of `${NAME}`, `${env:NAME}` or `${NAME:-default}`, as other clients write them. */
export function variableOf(
  placeholder: Placeholder,
): { name: string; fallback: string | undefined } | undefined {
  const [, name, fallback] =
    (placeholder.kind === 'unknown' && /^(?:env:)?([A-Za-z_]\w*)(?::-(.*))?$/.exec(placeholder.text)) || [];
  return name === undefined ? undefined : { name, fallback };
}

export function lookupFor(
  { secret, context }: Pick<CallContext, 'secret' | 'context'>,
  env: NodeJS.ProcessEnv,
): Lookup {
  return (placeholder) => {
    if (placeholder.kind === 'secret') return secret(placeholder.name);
    const variable = variableOf(placeholder);
    const value =
      placeholder.kind === 'context'
        ? contextValue(context, placeholder.path)
        : env[variable?.name ?? '']?.trim() || variable?.fallback;
    if (value === undefined) throw new Error(`${variable?.name ?? 'A key of the context'} is not set.`);
    return value;
  };
}
