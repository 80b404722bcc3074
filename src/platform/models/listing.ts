// Lists the configured providers and models, and checks that the models answer.
import { z } from 'zod';
import type { AgentSettings } from '../../domain/agent.js';
import type { ModelSpec } from '../../domain/definition.js';
import { Price, costNanos, nanosToUsd } from '../../domain/money.js';
import type { Redact } from '../../domain/redaction.js';
import { Failure } from '../../domain/scalars.js';
import type { Secrets } from '../secrets/secrets.js';
import { costOfReply } from './cost.js';
import type { Models } from './directory.js';
import type { Connection, Provider } from './provider.js';

export const ProviderInfo = z.object({
  name: z.string(),
  type: z.string(),
  base_url: z.string(),
  api_key_env: z.string().nullable(),
  has_key: z.boolean().describe('Whether that variable is set in this process'),
  models: z.array(
    z.object({
      name: z.string(),
      id: z.string(),
      context_window: z.int().nullable(),
      max_output_tokens: z.int(),
      price: Price.nullable(),
      images: z.boolean(),
    }),
  ),
});
export type ProviderInfo = z.infer<typeof ProviderInfo>;

interface Setup {
  models: Models;
  agents: Map<string, AgentSettings>;
  secrets: Secrets;
}

/** The models under `models`, and those that are named in full elsewhere. */
function namedModels(config: Setup): ModelSpec[] {
  const agents = [...config.agents.values()];
  const used = agents.flatMap((agent) => [
    agent.model,
    ...agent.fallback,
    agent.approval.judge ?? agent.model,
  ]);
  const names = [...config.models.named.keys(), ...used].concat(config.models.embedding ?? []);
  return [...new Set(names)].map((name) => config.models.find(name));
}

export function listProviders(config: Setup): ProviderInfo[] {
  const models = namedModels(config);
  return [...config.models.providers].map(([name, { type, base_url, api_key_env }]) => ({
    name,
    type,
    base_url: base_url.replace(/\/\/[^/]*@/, '//'),
    api_key_env: api_key_env ?? null,
    has_key: config.secrets.variable(api_key_env) !== undefined,
    models: models
      .filter(({ provider }) => provider === name)
      .map(({ name, id, context_window, max_output_tokens, price, images = false }) => ({
        name,
        id,
        context_window,
        max_output_tokens,
        price,
        images,
      })),
  }));
}

export function probeModels(config: Setup, name: string | undefined): Promise<ProbeResult[]> {
  const models = name === undefined ? namedModels(config) : [config.models.find(name)];
  const { redact, env } = config.secrets;
  return Promise.all(
    models.map((model) => {
      const settings = config.models.connectionOf(model.provider);
      if (!settings || model.name !== config.models.embedding)
        return timed(model, redact, () => probeChat(config.models.provider(model.provider), model));
      const apiKey = config.secrets.variable(settings.api_key_env);
      return timed(model, redact, () => probeEmbeddings({ settings, apiKey, env }, model));
    }),
  );
}

const OUTPUT_TOKENS = 64;
const TIMEOUT_MS = 60_000;

export const ProbeResult = z.object({
  model: z.string(),
  ok: z.boolean(),
  ms: z.int(),
  cost_usd: z.number().nullable(),
  error: Failure.nullable(),
});
export type ProbeResult = z.infer<typeof ProbeResult>;

type Outcome = { nanos?: number; error?: ProbeResult['error'] };

/** Times one small call, which is neither retried nor recorded. */
async function timed(model: ModelSpec, redact: Redact, probe: () => Promise<Outcome>): Promise<ProbeResult> {
  const startedAt = performance.now();
  const { nanos, error } = await probe();
  return {
    model: model.name,
    ok: !error,
    ms: Math.round(performance.now() - startedAt),
    cost_usd: nanos === undefined ? null : nanosToUsd(nanos),
    error: error ? { code: error.code, message: redact(error.message) } : null,
  };
}

async function probeChat(provider: Provider, model: ModelSpec): Promise<Outcome> {
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const result = await provider.complete({
    model,
    prompt: { instructions: '', tools: [], transcript: [{ role: 'user', text: 'Reply with the word OK.' }] },
    maxOutputTokens: Math.min(OUTPUT_TOKENS, model.max_output_tokens),
    signal,
    imageData: () => '',
    onChunk: () => undefined,
  });
  if (result.ok) return { nanos: costOfReply(result.reply, model) };
  const timedOut = { code: 'provider_timeout', message: `No reply in ${TIMEOUT_MS / 1000} s.` };
  return { error: signal.aborted ? timedOut : result.failure };
}

async function probeEmbeddings(connection: Connection, model: ModelSpec): Promise<Outcome> {
  const { requestEmbeddings } = await import('./embeddings.js');
  const result = await requestEmbeddings(connection, model, ['OK'], AbortSignal.timeout(TIMEOUT_MS));
  if (!result.ok) return { error: { code: 'embedding_failed', message: result.message } };
  if (!model.price || !result.inputTokens) return {};
  const usage = { fresh_input: result.inputTokens, cached_input: 0, cache_write: 0, output: 0 };
  return { nanos: costNanos(model.price, usage) };
}
