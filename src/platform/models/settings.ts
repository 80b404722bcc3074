// A provider's settings, and the presets that fill them in for known providers.
import { z } from 'zod';
import { DEFAULT_MAX_IMAGES } from '../../domain/definition.js';
import { Duration, EnvName } from '../../domain/scalars.js';
import { writtenAs } from '../../domain/written.js';

/** OpenAI's reasoning models refuse `max_tokens`. Other servers may silently ignore the newer name. */
const OPENAI_MODELS = {
  images: true,
  structured_output: 'always',
  max_tokens_field: 'max_completion_tokens',
} as const;

const AZURE = { ...OPENAI_MODELS, max_images: 50 } as const;

/** From GPT-5.6, Chat Completions refuses tools unless reasoning is switched off. */
const AT_OPENAI: Preset['onlyAt'] = [
  { hosts: /(^|\.)api\.openai\.com$/, settings: { ...OPENAI_MODELS, api: 'responses' } },
  { hosts: /\.openai\.azure\.com$/, settings: AZURE },
];

const GEMINI = { images: true, structured_output: 'without_tools', thought_signatures: true } as const;

/** A provider's `type`. Each row with a `base_url` can also be used by its name, with no config. */
export const PRESETS = {
  openai: {
    protocol: 'openai',
    base_url: 'https://api.openai.com/v1',
    api_key_env: 'OPENAI_API_KEY',
    onlyAt: AT_OPENAI,
  },
  'openai-responses': {
    protocol: 'openai',
    api: 'responses',
    base_url: 'https://api.openai.com/v1',
    api_key_env: 'OPENAI_API_KEY',
    onlyAt: AT_OPENAI,
  },
  anthropic: {
    protocol: 'anthropic',
    base_url: 'https://api.anthropic.com',
    api_key_env: 'ANTHROPIC_API_KEY',
    images: true,
    structured_output: 'always',
  },
  bedrock: { protocol: 'bedrock', images: true, max_images: 20, structured_output: 'always' },
  vertex: { protocol: 'vertex', ...GEMINI },
  azure: { protocol: 'openai', api_key_env: 'AZURE_OPENAI_API_KEY', ...AZURE },
  gemini: {
    protocol: 'openai',
    base_url: 'https://generativelanguage.googleapis.com/v1beta/openai',
    api_key_env: 'GEMINI_API_KEY',
    ...GEMINI,
  },
  xai: {
    protocol: 'openai',
    base_url: 'https://api.x.ai/v1',
    api_key_env: 'XAI_API_KEY',
    images: true,
    structured_output: 'without_tools',
    max_tokens_field: 'max_completion_tokens',
    // Its output cap counts only visible text, in both of its protocols.
    uncapped_output_tokens: 'window',
    reports_cost: true,
  },
  deepseek: {
    protocol: 'openai',
    base_url: 'https://api.deepseek.com',
    api_key_env: 'DEEPSEEK_API_KEY',
    send_reasoning: 'always',
    effort_field: 'thinking',
  },
  openrouter: {
    protocol: 'openai',
    base_url: 'https://openrouter.ai/api/v1',
    api_key_env: 'OPENROUTER_API_KEY',
    structured_output: 'without_tools',
    effort_field: 'reasoning',
    cache_control: true,
    reports_cost: true,
  },
  mistral: {
    protocol: 'openai',
    base_url: 'https://api.mistral.ai/v1',
    api_key_env: 'MISTRAL_API_KEY',
    max_images: 8,
    structured_output: 'without_tools',
    stream_usage: false,
    alternate_roles: true,
  },
  groq: {
    protocol: 'openai',
    base_url: 'https://api.groq.com/openai/v1',
    api_key_env: 'GROQ_API_KEY',
    max_images: 5,
    max_tokens_field: 'max_completion_tokens',
    stream_usage: false,
    send_reasoning: 'never',
  },
  cohere: {
    protocol: 'openai',
    base_url: 'https://api.cohere.ai/compatibility/v1',
    api_key_env: 'COHERE_API_KEY',
    structured_output: 'without_tools',
    stream_usage: false,
    send_reasoning: 'never',
    effort_field: 'none',
  },
  volcengine: {
    protocol: 'openai',
    base_url: 'https://ark.cn-beijing.volces.com/api/v3',
    api_key_env: 'ARK_API_KEY',
    // Its `max_tokens` does not count thinking, and so would not bound the bill.
    max_tokens_field: 'max_completion_tokens',
    effort_field: 'thinking',
  },
  opencode: { protocol: 'openai', base_url: 'https://opencode.ai/zen/v1', api_key_env: 'OPENCODE_API_KEY' },
  ollama: {
    protocol: 'openai',
    base_url: 'http://127.0.0.1:11434/v1',
    structured_output: 'without_tools',
    isLocal: true,
  },
  vllm: {
    protocol: 'openai',
    base_url: 'http://127.0.0.1:8000/v1',
    structured_output: 'without_tools',
    alternate_roles: true,
    isLocal: true,
  },
  llamacpp: {
    protocol: 'openai',
    base_url: 'http://127.0.0.1:8080/v1',
    structured_output: 'without_tools',
    alternate_roles: true,
    isLocal: true,
  },
} satisfies Record<string, Preset>;

export type PresetName = keyof typeof PRESETS;

/** When a schema for the answer is also sent in the protocol's own way. Some servers cannot do that beside tools. */
export const StructuredOutput = z.enum(['always', 'without_tools', 'never']);

/** What any protocol may use. A preset gives some of these, and the config may give any. */
const Fields = z.strictObject({
  base_url: z
    .url({
      protocol: /^https?$/,
      error: 'expected an http or https URL, such as "https://api.openai.com/v1"',
    })
    .transform((url) => url.replace(/\/+$/, ''))
    .describe('The address of the API. Default: the preset’s'),
  api_key_env: EnvName.optional().describe(
    'The environment variable that holds the API key. Default: the preset’s, unless `base_url` is at another origin',
  ),
  images: z
    .boolean()
    .default(false)
    .describe('Whether its models take images, unless a model says otherwise'),
  max_images: z
    .int()
    .min(1)
    .default(DEFAULT_MAX_IMAGES)
    .describe('The most images that one request may hold'),
  structured_output: StructuredOutput.default('never').describe(
    'When an output schema is also sent in the protocol’s own field. Some servers cannot take one beside tools',
  ),
  uncapped_output_tokens: z
    .union([z.int().min(0), z.literal('window')])
    .default(0)
    .describe(
      'Extra tokens to reserve, for a provider that bills output which the output cap does not count. `window` is all that the prompt leaves',
    ),
  first_chunk_timeout: Duration.default('10m').describe('The longest wait for the first chunk of a reply'),
  idle_timeout: Duration.default('5m').describe('The longest wait between two chunks'),
  timeout: Duration.default('1h').describe('The longest that a whole reply may take'),
  retry_for: Duration.default('30m').describe(
    'How long a model call is retried through rate limits, 5xx replies, broken streams and timeouts',
  ),

  // Chat Completions.
  max_tokens_field: z
    .enum(['max_tokens', 'max_completion_tokens'])
    .default('max_tokens')
    .describe('Chat Completions: the name under which the output cap is sent'),
  stream_usage: z
    .boolean()
    .default(true)
    .describe('Chat Completions: set it to `false` for a server that rejects `stream_options`'),
  require_finish_reason: z
    .boolean()
    .default(true)
    .describe(
      'Chat Completions: set it to `false` for a server that sends no finish reason. A stream that closes early then passes for a whole reply',
    ),
  alternate_roles: z
    .boolean()
    .default(false)
    .describe(
      'Chat Completions: for a chat template that refuses two messages of one role in a row, or a user’s message after a tool’s',
    ),
  thought_signatures: z
    .boolean()
    .default(false)
    .describe('Chat Completions: whether every turn’s calls must carry a signature, as for Gemini'),
  cache_control: z
    .boolean()
    .default(false)
    .describe('Chat Completions: whether the server passes Anthropic’s cache markers on to Claude'),
  reports_cost: z
    .boolean()
    .default(false)
    .describe('Whether a call’s cost is taken from the usage in its reply'),

  // Chat Completions and Responses.
  api: z
    .enum(['chat', 'responses'])
    .default('chat')
    .describe('Which of OpenAI’s protocols to speak: Chat Completions or Responses'),
  send_reasoning: z
    .enum(['own', 'always', 'never'])
    .default('own')
    .describe(
      'OpenAI’s protocols: `own` gives a model back its own reasoning, `always` also adds a blank one to a reply that has none, and `never` sends none',
    ),
  effort_field: z
    .enum(['reasoning_effort', 'reasoning', 'thinking', 'none'])
    .default('reasoning_effort')
    .describe('OpenAI’s protocols: the field in which a model’s effort is sent'),

  // Anthropic and Bedrock.
  prompt_cache: z
    .boolean()
    .default(true)
    .describe(
      'Whether requests mark the prompt for caching, on Anthropic, on Bedrock and with `cache_control`',
    ),

  // Bedrock.
  region: z
    .string()
    .regex(/^[a-z]+(-[a-z]+)+-\d+$/, 'expected an AWS region, such as "us-east-1"')
    .optional()
    .describe('Bedrock: the AWS region, such as `us-east-1`. It is required there'),

  // Vertex.
  project: z
    .string()
    .regex(/^[a-z\d][a-z\d.:-]*$/, 'expected the id or the number of a Google Cloud project')
    .optional()
    .describe('Vertex: the Google Cloud project. Default: that of the environment or the credentials'),
  location: z
    .string()
    .regex(/^[a-z]+(-[a-z]+\d+)?$/, 'expected "global", or a region such as "europe-west4"')
    .optional()
    .describe('Vertex: a region, such as `europe-west4`. Default: `global`'),
});

/** `openai` stands for both of OpenAI's, between which `api` chooses. */
export type Protocol = 'openai' | 'anthropic' | 'bedrock' | 'vertex';

/** `base_url` may be left to the config, as for a self-hosted server. */
export type Preset = Partial<z.input<typeof Fields>> & {
  protocol: Protocol;
  isLocal?: boolean;
  /** For a type that also stands for any server of its protocol: what holds only at its maker's hosts. */
  onlyAt?: { hosts: RegExp; settings: Partial<z.input<typeof Fields>> }[];
};

const Entry = Fields.extend({
  type: z
    .enum(Object.keys(PRESETS) as PresetName[])
    .describe(
      'The preset, which chooses the protocol and fills in other keys. Use `openai` for any OpenAI-compatible server',
    ),
});

export const ProviderSettings = writtenAs(
  Entry.partial({ base_url: true }),
  z.preprocess(withPreset, Entry),
).transform((entry) => {
  const { protocol, isLocal = false }: Preset = PRESETS[entry.type];
  return { ...entry, protocol, isLocal };
});
export type ProviderSettings = z.infer<typeof ProviderSettings>;

function withPreset(entry: unknown): unknown {
  const { type, base_url: ownUrl } = (entry ?? {}) as { type?: PresetName; base_url?: unknown };
  if (type === undefined || !Object.hasOwn(PRESETS, type)) return entry;
  const { protocol: _protocol, isLocal: _isLocal, onlyAt, ...preset }: Preset = PRESETS[type];
  const url = URL.parse(typeof ownUrl === 'string' ? ownUrl : (preset.base_url ?? ''));
  const claims = onlyAt?.find(({ hosts }) => hosts.test(url?.hostname ?? ''))?.settings;
  // A provider's key must not go, unasked, to some other host that speaks its protocol.
  const isElsewhere = preset.base_url !== undefined && url?.origin !== new URL(preset.base_url).origin;
  return {
    ...preset,
    ...claims,
    ...(type === 'bedrock' && bedrockUrl(entry)),
    ...(type === 'vertex' && vertexUrl(entry)),
    ...(isElsewhere && { api_key_env: undefined }),
    ...(entry as object),
  };
}

function bedrockUrl(entry: unknown): { base_url: string } | undefined {
  const { region } = entry as { region?: unknown };
  return typeof region === 'string'
    ? { base_url: `https://bedrock-runtime.${region}.amazonaws.com` }
    : undefined;
}

function vertexUrl(entry: unknown): { base_url: string } {
  const { location } = entry as { location?: unknown };
  if (typeof location !== 'string' || location === 'global')
    return { base_url: 'https://aiplatform.googleapis.com/v1' };
  // A location with no dash, such as `eu`, is a group of regions.
  const host = location.includes('-') ? `${location}-aiplatform` : `aiplatform.${location}.rep`;
  return { base_url: `https://${host}.googleapis.com/v1` };
}
