import { z } from 'zod';
import type { ModelSpec } from '../domain/definition.js';
import { Price } from '../domain/money.js';
import { type ProbeResult, probeEmbeddings, probeModel } from '../models/probe.js';
import type { Config } from './config.js';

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

/** Those under `models`, and those that agents and memory name in full. */
function namedModels(config: Config): ModelSpec[] {
  const used = [...config.file.agents.values()].flatMap(({ model, fallback, approval }) => [
    model,
    ...fallback,
    approval.judge ?? model,
  ]);
  const embedding = config.file.memory.embedding?.model ?? [];
  return [...new Set([...config.file.models.keys(), ...used].concat(embedding))].map((name) =>
    config.model(name),
  );
}

export function listProviders(config: Config): ProviderInfo[] {
  const models = namedModels(config);
  return [...config.file.providers].map(([name, { type, base_url, api_key_env }]) => ({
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

export function probeModels(config: Config, name: string | undefined): Promise<ProbeResult[]> {
  const models = name === undefined ? namedModels(config) : [config.model(name)];
  const { redact, env } = config.secrets;
  return Promise.all(
    models.map((model) => {
      const settings = config.connectionOf(model.provider);
      if (!settings || model.name !== config.file.memory.embedding?.model)
        return probeModel(config.provider(model.provider), model, redact);
      return probeEmbeddings(
        { settings, apiKey: config.secrets.variable(settings.api_key_env), env },
        model,
        redact,
      );
    }),
  );
}
