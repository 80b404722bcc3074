/**
 * Every hosted model that Perdure picks by itself, or that its docs and examples name. A test holds each
 * against the catalogue, and fails if the docs name another.
 */
export const RECOMMENDED = {
  openai: 'openai/gpt-6.1-terra',
  openaiSmall: 'openai/gpt-6-luna',
  openaiEmbedding: 'openai/text-embedding-3-small',
  anthropic: 'anthropic/claude-sonnet-5-6',
} as const;

/** The model of the agent `default`, by the first of these variables that is set. */
export const DEFAULT_MODELS = {
  OPENAI_API_KEY: RECOMMENDED.openai,
  ANTHROPIC_API_KEY: RECOMMENDED.anthropic,
};
