import type { Price } from '../domain/money.js';
import { check } from '../domain/refusal.js';
import { ProviderSettings } from '../models/provider.js';
import { usableBuiltIns } from '../tools/toolbox.js';
import { ConfigError } from './config-error.js';
import { AgentSettings, type ConfigFile } from './schema.js';

export const DEMO_PROVIDER = 'demo';
const DEFAULT_OPENAI_MODEL = 'openai/gpt-5-mini';
const FREE: Price = { input: 0, output: 0 };

const DEFAULT_INSTRUCTIONS =
  'You work on your own, and nobody is watching. Use your tools to finish the task, then give the result ' +
  'as your final message. Say plainly what you could not do.';

/** Models that run on the user's own machine cost nothing, whatever their makers charge. */
export function builtInPrice(provider: string, modelId: string): Price | undefined {
  const isLocal = provider === DEMO_PROVIDER || (provider === 'ollama' && !/[:-]cloud$/.test(modelId));
  return isLocal ? FREE : undefined;
}

/** Adds the providers and the agent that need no config. The file's own entries win. */
export function withBuiltIns(
  file: ConfigFile,
  env: NodeJS.ProcessEnv,
  modelFlag: string | undefined,
): ConfigFile {
  const providers = new Map([
    [
      'openai',
      providerAt('OPENAI_BASE_URL', env.OPENAI_BASE_URL || 'https://api.openai.com/v1', 'OPENAI_API_KEY'),
    ],
    ['ollama', providerAt('OLLAMA_HOST', ollamaUrl(env.OLLAMA_HOST || '127.0.0.1'))],
    ...file.providers,
  ]);

  const agents = new Map(file.agents);
  const model = modelFlag ?? (agents.size === 0 && env.OPENAI_API_KEY ? DEFAULT_OPENAI_MODEL : undefined);
  if (model) {
    const tools = usableBuiltIns({ ...file, env });
    const agent =
      agents.get('default') ?? AgentSettings.parse({ model, instructions: DEFAULT_INSTRUCTIONS, tools });
    agents.set('default', { ...agent, model });
  } else if (agents.size === 0) {
    const description = 'A scripted model with real tools and a real approval';
    agents.set(
      'demo',
      AgentSettings.parse({
        model: `${DEMO_PROVIDER}/scripted`,
        description,
        tools: ['write_file', 'python', 'count_words', 'publish'],
      }),
    );
  }
  return { ...file, providers, agents };
}

function providerAt(variable: string, base_url: string, api_key_env?: string): ProviderSettings {
  const checked = check(ProviderSettings, { type: 'openai', base_url, api_key_env });
  if (checked.ok) return checked.value;
  throw new ConfigError(
    'The environment',
    checked.errors.map(({ message }) => ({ field: variable, message })),
  );
}

/** As Ollama reads OLLAMA_HOST: a bare host means plain HTTP on its own port. */
function ollamaUrl(host: string): string {
  const origin = host.includes('://') ? host : `http://${host}${/:\d+$/.test(host) ? '' : ':11434'}`;
  return `${origin.replace(/\/+$/, '')}/v1`;
}
