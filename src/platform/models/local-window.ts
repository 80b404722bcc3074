// A self-hosted server gives a model the context window that it was started with, whatever the model allows.
import { fetch } from 'undici';
import { z } from 'zod';
import { keepAliveDispatcher } from '../net/shared-dispatchers.js';
import { type Connection, type ModelCall, type ModelFailure, permanent } from './provider.js';
import type { ProviderSettings } from './settings.js';

const Window = z.int().min(1);
const OllamaLoaded = z.object({
  models: z.array(z.object({ name: z.string(), context_length: Window.optional().catch(undefined) })),
});
const LlamaCppProps = z.object({ default_generation_settings: z.object({ n_ctx: Window }) });
const VllmModels = z.object({ data: z.array(z.object({ id: z.string(), max_model_len: Window.nullish() })) });

type Ask = (path: string, body?: object) => Promise<unknown>;

interface LocalServer {
  readWindow(ask: Ask, modelId: string): Promise<number | undefined>;
  cure: string;
}

const SERVERS: Partial<Record<ProviderSettings['type'], LocalServer>> = {
  ollama: {
    async readWindow(ask, modelId) {
      // Only a loaded model has a window. A request with no prompt loads it as a call would, and does no more.
      await ask('/api/generate', { model: modelId, stream: false });
      const { models } = OllamaLoaded.parse(await ask('/api/ps'));
      const bare = (name: string) => name.toLowerCase().replace(/:latest$/, '');
      return models.find(({ name }) => bare(name) === bare(modelId))?.context_length;
    },
    cure: 'Restart Ollama with OLLAMA_CONTEXT_LENGTH=32768 or more, or raise the context length in its app.',
  },
  llamacpp: {
    readWindow: async (ask) => LlamaCppProps.parse(await ask('/props')).default_generation_settings.n_ctx,
    cure: 'Restart llama-server with a larger --ctx-size.',
  },
  vllm: {
    readWindow: async (ask, modelId) =>
      VllmModels.parse(await ask('/v1/models')).data.find(({ id }) => id === modelId)?.max_model_len ??
      undefined,
    cure: 'Restart vLLM with a larger --max-model-len.',
  },
};

/** Says how to give the models of a self-hosted server a larger window. */
export function cureForSmallWindow({ type }: ProviderSettings): string | undefined {
  return SERVERS[type]?.cure;
}

/** Returns nothing if the server does not say. If it is down or lacks the model, the call itself will tell. */
export async function readServedWindow(
  { settings, apiKey }: Connection,
  modelId: string,
  signal: AbortSignal,
): Promise<number | undefined> {
  const ask: Ask = async (path, body) => {
    const response = await fetch(settings.base_url.replace(/\/v1$/, '') + path, {
      method: body ? 'POST' : 'GET',
      headers: { 'content-type': 'application/json', ...(apiKey && { authorization: `Bearer ${apiKey}` }) },
      body: body && JSON.stringify(body),
      dispatcher: keepAliveDispatcher,
      signal,
    });
    return response.json();
  };
  return SERVERS[settings.type]?.readWindow(ask, modelId).catch(() => undefined);
}

/** Whether a prompt of this many tokens leaves room for a reply. */
export function fitsWindow(promptTokens: number, maxOutputTokens: number, window: number): boolean {
  return promptTokens + Math.min(maxOutputTokens, window / 8) <= window;
}

/** Ollama drops the start of a prompt that does not fit, and answers anyway. This is the error that others would give. */
export async function overflowAtOllama(
  connection: Connection,
  { model, likelyInputTokens, maxOutputTokens, signal }: ModelCall,
): Promise<ModelFailure | undefined> {
  if (connection.settings.type !== 'ollama' || likelyInputTokens === undefined) return undefined;
  const window = await readServedWindow(connection, model.id, signal);
  if (window === undefined || fitsWindow(likelyInputTokens, maxOutputTokens, window)) return undefined;
  const message = `Ollama gives "${model.id}" a window of ${window} tokens, and this request needs about ${Math.ceil(likelyInputTokens)} and room for a reply.`;
  return permanent('context_overflow', message);
}
