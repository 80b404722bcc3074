import { statSync } from 'node:fs';
import { MemorySettings, serverOfDocuments } from '../../domain/memory.js';
import { Refusal } from '../../domain/refusal.js';
import { knownNames } from '../../domain/text.js';
import { serverSettings } from '../remote/settings.js';
import { unsetVariable } from '../shared/faults.js';
import { type Loading, defineSettings, optionalSection } from '../shared/settings.js';

export const memorySettings = defineSettings(
  {
    memory: optionalSection(MemorySettings).describe(
      'The documents that agents can search, and the model that embeds them',
    ),
  },
  ({ memory }, { config, resolve }) => {
    config.models.embedding = memory.embedding?.model;
    const documents = Object.entries(memory.documents).map(
      ([name, path]) => [name, serverOfDocuments(path) ? path : resolve(path)] as const,
    );
    return { ...memory, documents: Object.fromEntries(documents) };
  },
);

/** Only a worker needs the folders and the key. */
export function checkMemory(loading: Loading): void {
  const { config, isWorker, fault } = loading;
  const { documents, embedding } = memorySettings.of(config);
  const folders = new Map(Object.entries(documents));
  for (const [agent, { memory }] of config.agents)
    for (const name of (memory?.documents ?? []).filter((name) => !folders.has(name)))
      fault(
        `agents.${agent}.memory.documents`,
        `no folder named "${name}" under memory.documents ${knownNames(folders.keys())}`,
      );
  const servers = serverSettings.of(config).mcp_servers;
  for (const [name, path] of folders) {
    const server = serverOfDocuments(path);
    if (server && !servers.has(server))
      fault(`memory.documents.${name}`, `no MCP server named "${server}" ${knownNames(servers.keys())}`);
    if (!server && isWorker && !statSync(path, { throwIfNoEntry: false })?.isDirectory())
      fault(`memory.documents.${name}`, `there is no folder ${path}`);
  }
  if (embedding) checkEmbedding(loading, embedding.model);
}

function checkEmbedding({ config, isWorker, fault }: Loading, model: string): void {
  const field = 'memory.embedding';
  try {
    const { provider } = config.models.find(model, field);
    const settings = config.models.providers.get(provider);
    if (settings?.protocol !== 'openai')
      fault(field, `"${provider}" does not serve OpenAI’s /embeddings; use a provider that does`);
    else if (isWorker)
      fault(`providers.${provider}.api_key_env`, unsetVariable(config, settings.api_key_env));
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    for (const each of error.errors) fault(each.field, each.message);
  }
}
