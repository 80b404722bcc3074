import { createHash } from 'node:crypto';
import { Injectable } from '@nestjs/common';
import type { Parked, Stopped } from '../../domain/control.js';
import type { ToolSpec } from '../../domain/definition.js';
import { fitsDepth } from '../../domain/depth.js';
import { type JsonObject, isJsonObject } from '../../domain/json.js';
import { compileSchema, isReadablePattern } from '../../domain/json-schema.js';
import { Name, durationMs } from '../../domain/scalars.js';
import { cutMiddle, matchesPattern, messageOf } from '../../domain/text.js';
import { ToolUnavailable } from '../../domain/tool.js';
import {
  type Executors,
  LiveConfig,
  type Plugin,
  Vault,
  addMessage,
  contextOf,
  definitionOf,
  reachBeforeStart,
  saveDefinition,
} from '../../kernel/index.js';
import { wasNeverSent } from '../../platform/net/dispatcher.js';
import { Log } from '../../platform/service/log.js';
import { Store } from '../../platform/store/store.js';
import type { RunRow } from '../../platform/store/tables.js';
import { callCatalogue, catalogueTools } from './catalogue.js';
import { Remote } from './remote.js';
import type { Listing, RemoteTool } from './server.js';
import { type ServerSettings, declaredEffect, endpointOfServer, findServer } from './settings.js';

const MAX_DESCRIPTION_CHARS = 4000;
const MAX_SCHEMA_CHARS = 100_000;
const MAX_WARNING_CHARS = 2000;

interface ServerTools {
  tools: ToolSpec[];
  warning?: { code: string; message: string };
  /** Why the run cannot start yet. */
  held?: Parked | Stopped;
}

/** Gives runs the tools of MCP servers and described APIs, and makes their calls. */
@Injectable()
export class RemoteTools implements Plugin {
  readonly executors: Executors = {
    remote: {
      run: ({ step: { tool, arguments: args }, workspace, perform }) =>
        perform(async (call) => {
          const server = await this.remote.serverOf(tool.source.server, call);
          return server.call(tool, args, call, await workspace?.files());
        }),
    },
    catalogue: {
      run: ({ step, perform }) =>
        perform(() => callCatalogue(step.definition.tools, step.tool.name, step.arguments)),
    },
  };

  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly vault: Vault,
    private readonly remote: Remote,
    private readonly log: Log,
  ) {}

  /**
   * Asks each server for its tools, and freezes them into the run before its first step. It is the worker that
   * asks, since only that need have the server's credentials, or be able to reach it. The run waits through a server's outage.
   */
  async equip(
    run: RunRow,
    servers: Pick<Remote, 'serverOf'> = this.remote,
  ): Promise<Parked | Stopped | undefined> {
    const { store, vault, log } = this;
    const config = this.live.current;
    const definition = await definitionOf(store.db, run);
    const secrets = config.secrets.with(await vault.open(run.tenant));
    const context = await contextOf(store.db, run.id);
    const access = { secret: secrets.get, redact: secrets.redact, context, tenant: run.tenant };
    const patterns = new Map<string, string[]>();
    for (const { name, source } of definition.tools)
      if (source.type === 'pending')
        patterns.set(source.server, [...(patterns.get(source.server) ?? []), name]);

    const asking = [...patterns].map(async ([server, wanted]): Promise<ServerTools> => {
      const [settings, endpoint] = [findServer(config, server), endpointOfServer(config, server, context)];
      if (!settings || !endpoint) return { tools: [] };
      const list = async () =>
        chooseTools(await (await servers.serverOf(server, access)).list(), server, settings, wanted);
      const without = (error: unknown) => {
        const message = `The tools of "${server}" are not available: ${messageOf(error)}`;
        return { tools: [], warning: { code: 'tools_unavailable', message } };
      };
      const attempt = () =>
        list().catch((error: unknown) => {
          if (!(error instanceof ToolUnavailable || wasNeverSent(error))) return without(error);
          throw new ToolUnavailable(secrets.redact(messageOf(error)));
        });
      // A run that may do without the tools is not held up for them.
      if (endpoint.on_unavailable === 'tell_model') return list().catch(without);
      const reached = await reachBeforeStart(
        store,
        run,
        { endpoint, name: `the server ${server}`, tool: `${server}__*` },
        attempt,
      );
      return 'kind' in reached ? { tools: [], held: reached } : reached.value;
    });
    const found = await Promise.all(asking);
    const held = found.flatMap((each) => each.held ?? []);
    if (held.length > 0) return held.find(({ kind }) => kind === 'stopped') ?? held[0];
    const remote = found.flatMap(({ tools }) => tools);
    const unlisted = remote.filter((tool) => tool.isUnlisted);
    const tools = [
      ...definition.tools.filter(({ source }) => source.type !== 'pending'),
      ...remote,
      ...(unlisted.length > 0 ? catalogueTools(unlisted) : []),
    ];

    await store.changeRun(run.id, async (change) => {
      if (change.run.definition_hash !== run.definition_hash) return;
      change.update({
        retrying: null,
        definition_hash: await saveDefinition(change.db, run.tenant, { ...definition, tools }),
      });
      for (const { code, message: whole } of found.flatMap(({ warning }) => warning ?? [])) {
        const message = cutMiddle(secrets.redact(whole), MAX_WARNING_CHARS);
        change.emit('warning', { step: run.first_step, code, message });
        log.warn({ run_id: run.id }, message);
        // The model is told too, so that it reports the missing tools instead of silently doing without.
        if (code === 'tools_unavailable')
          await addMessage(change, 'notice', `[Perdure] ${message.split(':')[0]} in this run.`);
      }
    });
    return undefined;
  }
}

function chooseTools(
  listing: Listing,
  server: string,
  settings: ServerSettings,
  wanted: string[],
): ServerTools {
  const realNameOf = ({ name }: { name: string }) => `${server}__${name}`;
  const matches = (pattern: string, tool: { name: string }) =>
    matchesPattern(pattern, realNameOf(tool)) || pattern === aliasOf(realNameOf(tool));
  const isWanted = (tool: { name: string }) => wanted.some((pattern) => matches(pattern, tool));
  const chosen = listing.tools.filter(isWanted);
  const isUnlisted = chosen.length > settings.max_listed;
  const faults = [
    ...listing.faults.filter(isWanted),
    ...wanted
      .filter((pattern) => ![...chosen, ...listing.faults].some((tool) => matches(pattern, tool)))
      .map((name) => ({ name, why: 'the server has no such tool' })),
  ];

  const tools = new Map<string, ToolSpec>();
  for (const tool of chosen) {
    const realName = realNameOf(tool);
    const name = aliasOf(realName);
    try {
      if (tools.has(name)) throw new Error('an earlier tool has its name');
      tools.set(name, {
        name,
        ...(name !== realName && { real_name: realName }),
        description: cutMiddle(tool.description, MAX_DESCRIPTION_CHARS).toWellFormed(),
        // Compiling thousands would take seconds. One that is at fault then fails when it is called.
        parameters: parametersOf(tool, { compiles: !isUnlisted }),
        effect: declaredEffect(settings, tool.name) ?? tool.effect,
        requires_approval: false,
        timeout_ms: durationMs(settings.timeout),
        ...(isUnlisted && { isUnlisted }),
        ...(tool.readsFiles && { workspace: 'reads' }),
        source: { type: 'remote', server, tool: tool.name, recipe: tool.recipe },
      });
    } catch (error) {
      faults.push({ name: tool.name, why: messageOf(error) });
    }
  }
  const message = `Some tools of "${server}" are left out. ${faults.map(({ name, why }) => `${name}: ${why}`).join('; ')}`;
  return {
    tools: [...tools.values()],
    ...(faults.length > 0 && { warning: { code: 'tool_dropped', message } }),
  };
}

function parametersOf({ parameters }: RemoteTool, { compiles }: { compiles: boolean }): JsonObject {
  if (!fitsDepth(parameters) || JSON.stringify(parameters).length > MAX_SCHEMA_CHARS)
    throw new Error('its schema is too large');
  if ((parameters.type ?? 'object') !== 'object') throw new Error('its arguments are not an object');
  const schema = { properties: {}, ...(normalizeSchema(parameters) as JsonObject), type: 'object' };
  if (compiles) compileSchema(schema);
  return schema;
}

function normalizeSchema(node: unknown): unknown {
  if (Array.isArray(node)) return node.map(normalizeSchema);
  if (!isJsonObject(node)) return node;
  const copy = Object.fromEntries(
    Object.entries(node).map(([key, value]) => [
      key,
      ['const', 'enum', 'default', 'examples'].includes(key) ? value : normalizeSchema(value),
    ]),
  );
  // A pattern in a dialect that we cannot read is left to the server, which checks its own arguments.
  if (typeof node.pattern === 'string' && !isReadablePattern(node.pattern)) delete copy.pattern;
  if (isJsonObject(node.patternProperties) && !Object.keys(node.patternProperties).every(isReadablePattern)) {
    delete copy.patternProperties;
    delete copy.additionalProperties;
  }
  // OpenAI refuses a whole request for one list that does not say what it holds.
  return [node.type].flat().includes('array') ? { items: {}, ...copy } : copy;
}

const MAX_CHARS = 64;
const HASH_CHARS = 8;

/** A name that every provider takes. It depends on the real one alone, so no other tool's coming or going changes it. */
function aliasOf(realName: string): string {
  if (Name.safeParse(realName).success) return realName;
  const hash = createHash('sha256').update(realName).digest('hex').slice(0, HASH_CHARS);
  return `${realName.replace(/[^\w-]/g, '_').slice(0, MAX_CHARS - HASH_CHARS - 1)}_${hash}`;
}
