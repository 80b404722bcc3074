import { existsSync } from 'node:fs';
import { homedir } from 'node:os';
import { resolve } from 'node:path';
import { serverOfDocuments } from '../domain/memory.js';
import type { FieldError } from '../domain/refusal.js';
import { isUrl } from '../remote/settings.js';
import type { AgentSettings, ConfigFile } from './schema.js';

/** Makes the paths of mounts, skills, documents and Python absolute. Relative ones start at the config file. */
export function withHostPaths(file: ConfigFile, baseDir: string): ConfigFile {
  const absolute = (path: string) => resolve(baseDir, path.replace(/^~(?=\/|$)/, homedir));
  const agents = [...file.agents].map(([name, agent]) => {
    const mounts = agent.mounts.map((mount) => ({ ...mount, host: absolute(mount.host) }));
    return [name, { ...agent, mounts }] as const;
  });
  // A bare name such as "python3.12" is for PATH, and under Docker any path is the image's.
  const { python, backend } = file.sandbox;
  const isHostPath =
    python !== undefined && backend !== 'docker' && (python.includes('/') || existsSync(absolute(python)));
  return {
    ...file,
    agents: new Map(agents),
    skills: file.skills.map(absolute),
    coding_clis: Object.fromEntries(
      Object.entries(file.coding_clis).map(([name, path]) => [name, absolute(path)]),
    ),
    mcp_servers: new Map(
      [...file.mcp_servers].map(([name, server]) => [name, { ...server, cwd: absolute(server.cwd) }]),
    ),
    apis: new Map(
      [...file.apis].map(([name, api]) => [
        name,
        { ...api, spec: isUrl(api.spec) ? api.spec : absolute(api.spec), include: api.include.map(absolute) },
      ]),
    ),
    memory: {
      ...file.memory,
      documents: Object.fromEntries(
        Object.entries(file.memory.documents).map(([name, path]) => [
          name,
          serverOfDocuments(path) ? path : absolute(path),
        ]),
      ),
    },
    sandbox: { ...file.sandbox, python: isHostPath ? absolute(python) : python },
  };
}

export function mountFaults(agents: [string, AgentSettings][]): FieldError[] {
  return agents.flatMap(([name, { mounts }]) =>
    mounts.flatMap(({ host }, index) =>
      existsSync(host)
        ? []
        : [{ field: `agents.${name}.mounts[${index}].host`, message: `there is no ${host}` }],
    ),
  );
}
