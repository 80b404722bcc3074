import type { AgentDefinition, ToolSpec } from '../domain/definition.js';
import { compileSchema } from '../domain/json-schema.js';
import { type JsonObject, isJsonObject } from '../domain/json.js';
import { fitsDepth } from '../domain/depth.js';
import { isReadablePattern } from '../domain/pattern.js';
import { durationMs } from '../domain/scalars.js';
import { cutMiddle, matchesPattern, messageOf } from '../domain/text.js';
import { definitionOf, saveDefinition } from '../runs/definitions.js';
import { addMessage } from '../runs/messages.js';
import { contextOf } from '../runs/read/runs.js';
import type { Services } from '../runs/services.js';
import type { RunRow } from '../store/tables.js';
import { catalogueTools } from './catalogue.js';
import { aliasOf } from './names.js';
import type { Listing, RemoteTool } from './server.js';
import type { ApiSettings, McpServerSettings } from './settings.js';

const MAX_DESCRIPTION_CHARS = 4000;
const MAX_SCHEMA_CHARS = 100_000;
const MAX_WARNING_CHARS = 2000;

export function isUnequipped({ tools }: AgentDefinition): boolean {
  return tools.some(({ source }) => source.type === 'pending');
}

interface Equipment {
  tools: ToolSpec[];
  warning?: { code: string; message: string };
}

/**
 * Asks each server for its tools, and freezes them into the run before its first step. It is the worker that
 * asks, since only that need have the server's credentials, or be able to reach it.
 */
export async function equip(services: Services, run: RunRow): Promise<void> {
  const { store, config, vault, log } = services;
  const definition = await definitionOf(store.db, run);
  const secrets = config.secrets.with(await vault.open(run.tenant));
  const access = { secret: secrets.get, redact: secrets.redact, context: await contextOf(store.db, run.id) };
  const patterns = new Map<string, string[]>();
  for (const { name, source } of definition.tools)
    if (source.type === 'pending')
      patterns.set(source.server, [...(patterns.get(source.server) ?? []), name]);

  const asking = [...patterns].map(async ([server, wanted]): Promise<Equipment> => {
    try {
      const settings = config.file.apis.get(server) ?? config.file.mcp_servers.get(server);
      if (!settings || ('disabled' in settings && settings.disabled)) return { tools: [] };
      return choose(
        await (await services.remote.serverOf(server, { ...access, tenant: run.tenant })).list(),
        {
          server,
          settings,
          wanted,
        },
      );
    } catch (error) {
      return {
        tools: [],
        warning: {
          code: 'tools_unavailable',
          message: `The tools of "${server}" are not available: ${messageOf(error)}`,
        },
      };
    }
  });
  const found = await Promise.all(asking);
  const remote = found.flatMap(({ tools }) => tools);
  const unlisted = remote.filter((tool) => tool.isUnlisted);
  const tools = [
    ...definition.tools.filter(({ source }) => source.type !== 'pending'),
    ...remote,
    ...(unlisted.length > 0 ? catalogueTools(unlisted) : []),
  ];

  await store.changeRun(run.id, async (change) => {
    if (change.run.definition_hash !== run.definition_hash) return;
    change.update({ definition_hash: await saveDefinition(change.db, run.tenant, { ...definition, tools }) });
    for (const { code, message: whole } of found.flatMap(({ warning }) => warning ?? [])) {
      const message = cutMiddle(secrets.redact(whole), MAX_WARNING_CHARS);
      change.emit('warning', { step: run.first_step, code, message });
      log.warn({ run_id: run.id }, message);
      // So that it says what it could not do, and does not do without.
      if (code === 'tools_unavailable')
        await addMessage(change, 'notice', `[Perdure] ${message.split(':')[0]} in this run.`);
    }
  });
}

function choose(
  listing: Listing,
  {
    server,
    settings,
    wanted,
  }: { server: string; settings: ApiSettings | McpServerSettings; wanted: string[] },
): Equipment {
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
    const [realName, name] = [realNameOf(tool), aliasOf(realNameOf(tool))];
    try {
      if (tools.has(name)) throw new Error('an earlier tool has its name');
      tools.set(name, {
        name,
        ...(name !== realName && { real_name: realName }),
        description: cutMiddle(tool.description, MAX_DESCRIPTION_CHARS).toWellFormed(),
        // Compiling thousands would take seconds. One that is at fault then fails when it is called.
        parameters: parametersOf(tool, { compiles: !isUnlisted }),
        effect:
          Object.entries(settings.effects).find(([pattern]) => matchesPattern(pattern, tool.name))?.[1] ??
          tool.effect,
        ...{
          requires_approval: false,
          timeout_ms: durationMs(settings.timeout),
          ...(isUnlisted && { isUnlisted }),
        },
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
  const schema = { properties: {}, ...(madeUsable(parameters) as JsonObject), type: 'object' };
  if (compiles) compileSchema(schema);
  return schema;
}

function madeUsable(node: unknown): unknown {
  if (Array.isArray(node)) return node.map(madeUsable);
  if (!isJsonObject(node)) return node;
  const copy = Object.fromEntries(
    Object.entries(node).map(([key, value]) => [
      key,
      ['const', 'enum', 'default', 'examples'].includes(key) ? value : madeUsable(value),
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
