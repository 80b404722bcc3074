import type { Preset } from './settings.js';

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
