import type { Preset } from './settings.js';

/** OpenAI's reasoning models refuse `max_tokens`. Other servers may silently ignore the newer name. */
const OPENAI_MODELS = {
  images: true,
  structured_output: 'always',
  max_tokens_field: 'max_completion_tokens',
} as const;

const AT_OPENAI = { hosts: /(^|\.)(api\.openai\.com|openai\.azure\.com)$/, settings: OPENAI_MODELS };

/** A provider's `type`. Each row with a `base_url` can also be used by its name, with no config. */
export const PRESETS = {
  openai: {
    protocol: 'openai',
    base_url: 'https://api.openai.com/v1',
    api_key_env: 'OPENAI_API_KEY',
    onlyAt: AT_OPENAI,
  },
  'openai-responses': {
    protocol: 'openai-responses',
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
  bedrock: { protocol: 'bedrock', images: true, structured_output: 'always' },
  azure: { protocol: 'openai', api_key_env: 'AZURE_OPENAI_API_KEY', ...OPENAI_MODELS },
  gemini: {
    protocol: 'openai',
    base_url: 'https://generativelanguage.googleapis.com/v1beta/openai',
    api_key_env: 'GEMINI_API_KEY',
    images: true,
    structured_output: 'without_tools',
    thought_signatures: true,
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
  },
  mistral: {
    protocol: 'openai',
    base_url: 'https://api.mistral.ai/v1',
    api_key_env: 'MISTRAL_API_KEY',
    structured_output: 'without_tools',
    stream_usage: false,
    alternate_roles: true,
  },
  groq: {
    protocol: 'openai',
    base_url: 'https://api.groq.com/openai/v1',
    api_key_env: 'GROQ_API_KEY',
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
