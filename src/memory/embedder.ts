import type { Config } from '../config/config.js';
import { describeUnset } from '../config/secrets.js';
import type { EmbeddingSettings } from '../domain/memory.js';
import { requestEmbeddings } from '../models/embeddings.js';
import { type Meter, NotBilled } from '../runs/meter.js';
import { digestOf } from './entries.js';

/** A token is at least a byte, but for the few that a model puts around each text. */
const SPARE_TOKENS = 8;

/** Who pays for a call, and what stops it. */
export interface Payer {
  meter: Meter;
  signal?: AbortSignal;
}

export interface Embedder {
  /** Vectors compare only if they were made under the same key. */
  key: string;
  minSimilarity: number;
  embed(side: 'query' | 'document', texts: string[], payer: Payer, timeoutMs: number): Promise<number[][]>;
}

export function embedderOf(config: Config, settings: EmbeddingSettings): Embedder {
  const model = config.model(settings.model);
  const provider = config.connectionOf(model.provider);
  const apiKey = config.secrets.variable(provider?.api_key_env);
  return {
    key: digestOf([model.provider, model.id, model.params, settings.document_prefix]),
    minSimilarity: settings.min_similarity,
    async embed(side, texts, { meter, signal }, timeoutMs) {
      if (!provider) throw new Error(`The provider "${model.provider}" is not in the config.`);
      if (provider.api_key_env && !apiKey) throw new Error(describeUnset(provider.api_key_env));
      const connection = { settings: provider, apiKey, env: config.secrets.env };
      const input = texts.map(
        (text) => settings[`${side}_prefix`] + text.toWellFormed().replaceAll('\0', ' '),
      );
      return meter({
        model,
        inputTokens: input.reduce((sum, text) => sum + Buffer.byteLength(text) + SPARE_TOKENS, 0),
        async make() {
          // Not AbortSignal.timeout: within `any`, Node may collect it before it fires.
          const deadline = new AbortController();
          const timer = setTimeout(() => deadline.abort(), timeoutMs);
          const stop = AbortSignal.any([deadline.signal, ...(signal ? [signal] : [])]);
          const result = await requestEmbeddings(connection, model, input, stop).finally(() =>
            clearTimeout(timer),
          );
          if (result.ok) return { value: result.vectors, inputTokens: result.inputTokens };
          throw new (result.mayBeBilled ? Error : NotBilled)(config.secrets.redact(result.message));
        },
      });
    },
  };
}
