// Google's Vertex AI. It serves Claude in Anthropic's protocol, and its other models in Chat Completions.
import type { JsonObject } from '../../domain/json.js';
import * as anthropic from '../anthropic/adapter.js';
import { identifyClaude } from '../blocks/claude.js';
import * as chat from '../openai/adapter.js';
import type { Adapter, Speaker } from '../provider.js';
import { authorize } from './credentials.js';

interface Route {
  speaker: Speaker;
  /** Below the project's location. */
  path: string;
  reshape: (body: JsonObject) => JsonObject;
}

function routeOf(modelId: string): Route {
  if (!identifyClaude(modelId)) {
    const model = modelId.includes('/') ? modelId : `google/${modelId}`;
    return {
      speaker: chat,
      path: 'endpoints/openapi/chat/completions',
      reshape: (body) => ({ ...body, model }),
    };
  }
  // A version follows an `@`, which must stay as it is.
  const name = encodeURIComponent(modelId.replace(/^anthropic\//, '')).replaceAll('%40', '@');
  return {
    speaker: anthropic,
    path: `publishers/anthropic/models/${name}:streamRawPredict`,
    reshape: ({ model: _inThePath, ...body }) => ({ ...body, anthropic_version: 'vertex-2023-10-16' }),
  };
}

export const buildRequest: Speaker['buildRequest'] = (settings, call) => {
  const { speaker, reshape } = routeOf(call.model.id);
  return reshape({ ...speaker.buildRequest(settings, call) });
};

export const complete: Adapter = async (connection, call) => {
  const access = await authorize(connection, call.signal);
  if ('code' in access) return { ok: false, failure: access, partial: null };
  const { base_url: baseUrl, location = 'global' } = connection.settings;
  const { speaker, path, reshape } = routeOf(call.model.id);
  const url = `${baseUrl}/projects/${access.project}/locations/${location}/${path}`;
  const headers = { ...access.headers, 'content-type': 'application/json', 'user-agent': 'perdure' };
  return speaker.complete(
    { ...connection, redirect: (body) => ({ url, headers, body: reshape(body) }) },
    call,
  );
};
