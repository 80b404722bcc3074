import { statSync } from 'node:fs';
import { serverOfDocuments } from '../domain/memory.js';
import { type FieldError, Refusal } from '../domain/refusal.js';
import { knownNames } from '../domain/text.js';
import type { Config } from './config.js';
import { unsetVariable } from './secret-faults.js';

/** Only a worker needs the folders and the key. */
export function memoryFaults(config: Config, isWorker: boolean): FieldError[] {
  const folders = new Map(Object.entries(config.file.memory.documents));
  const unknown = [...config.file.agents].flatMap(([agent, { memory }]) =>
    (memory?.documents ?? [])
      .filter((name) => !folders.has(name))
      .map((name) => ({
        field: `agents.${agent}.memory.documents`,
        message: `no folder named "${name}" under memory.documents ${knownNames(folders.keys())}`,
      })),
  );
  const missing = [...folders].flatMap(([name, path]) => {
    const [server, field] = [serverOfDocuments(path), `memory.documents.${name}`];
    const { mcp_servers: servers } = config.file;
    if (server)
      return servers.has(server)
        ? []
        : [{ field, message: `no MCP server named "${server}" ${knownNames(servers.keys())}` }];
    return isWorker && !statSync(path, { throwIfNoEntry: false })?.isDirectory()
      ? [{ field, message: `there is no folder ${path}` }]
      : [];
  });
  return [...unknown, ...missing, ...embeddingFaults(config, isWorker)];
}

function embeddingFaults(config: Config, isWorker: boolean): FieldError[] {
  const field = 'memory.embedding';
  const { embedding } = config.file.memory;
  if (!embedding) return [];
  try {
    const { provider } = config.model(embedding.model, field);
    const settings = config.file.providers.get(provider);
    if (settings?.protocol !== 'openai')
      return [
        { field, message: `"${provider}" does not serve OpenAI’s /embeddings; use a provider that does` },
      ];
    return isWorker ? unsetVariable(config, `providers.${provider}.api_key_env`, settings.api_key_env) : [];
  } catch (error) {
    if (error instanceof Refusal) return error.errors;
    throw error;
  }
}
