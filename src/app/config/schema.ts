// The config file: the keys that the kernel reads, and each feature's own.
import { z } from 'zod';
import { AgentSettings } from '../../domain/agent.js';
import { AllowanceSettings } from '../../domain/allowance.js';
import { isJsonObject } from '../../domain/json.js';
import { check } from '../../domain/refusal.js';
import { Name } from '../../domain/scalars.js';
import { Quotas } from '../../domain/tenancy.js';
import {
  type Settings,
  namedEntries,
  optionalSection,
  siteSettings,
} from '../../features/shared/settings.js';
import { ModelSettings } from '../../platform/models/directory.js';
import { ProviderSettings } from '../../platform/models/settings.js';
import { SandboxSettings } from '../../platform/sandbox/settings.js';
import { SecretSettings } from '../../platform/secrets/secrets.js';
import { FEATURES } from '../features.js';
import { ConfigError, readYaml } from './file.js';

export const SETTINGS: Settings[] = [siteSettings, ...FEATURES.flatMap(({ settings }) => settings ?? [])];
export const TOOL_TYPES = FEATURES.flatMap(({ toolTypes = [] }) => toolTypes);

const CoreFile = z.strictObject({
  providers: namedEntries(Name, ProviderSettings).describe(
    'The servers that run models, by name. A known provider such as `openai` needs no entry unless you change it',
  ),
  models: namedEntries(z.string().min(1), ModelSettings).describe(
    'Models under names of your own, with their prices and settings',
  ),
  secrets: namedEntries(Name, SecretSettings).describe(
    'The credentials that tools may use, by name. They never reach a model or the sandbox',
  ),
  tools: namedEntries(
    Name,
    z.discriminatedUnion('type', TOOL_TYPES.map(({ schema }) => schema) as [z.ZodObject]),
  ).describe('Your own tools, by the name that the model calls them'),
  agents: namedEntries(Name, AgentSettings).describe('The agents that can be given tasks, by name'),
  quotas: namedEntries(z.string().regex(/^([\w-]{1,64}|\*)$/, 'expected a tenant, or "*"'), Quotas).describe(
    'Limits on all the runs of a tenant, by tenant. The entry `*` fills in what a tenant’s own entry leaves out',
  ),
  allowances: namedEntries(Name, AllowanceSettings).describe(
    'Limits on what tools do, such as how much is refunded in a day, by name',
  ),
  sandbox: optionalSection(SandboxSettings).describe(
    'How this machine isolates the code that agents run. A change needs a restart',
  ),
});

export const ConfigFile = SETTINGS.reduce(
  (file, { shape }) => file.extend(shape) as typeof CoreFile,
  CoreFile,
);
export type ConfigFile = z.infer<typeof CoreFile>;

export async function readConfigFile(path: string): Promise<ConfigFile> {
  const checked = check(ConfigFile, withPastedServers((await readYaml(path)) ?? {}));
  if (!checked.ok) throw new ConfigError(path, checked.errors);
  return checked.value;
}

/** Other clients call the section `mcpServers`. */
function withPastedServers(file: unknown): unknown {
  if (!isJsonObject(file) || !isJsonObject(file.mcpServers)) return file;
  const { mcpServers, ...rest } = file;
  return { ...rest, mcp_servers: { ...mcpServers, ...(rest.mcp_servers as object | undefined) } };
}
