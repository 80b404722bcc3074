// Chooses between OpenAI's two protocols for each call.
import type { Adapter, ModelCall, Speaker } from '../provider.js';
import * as responses from '../responses/adapter.js';
import type { ProviderSettings } from '../settings.js';
import * as chat from './adapter.js';

/** How OpenAI and Azure refuse, on Chat Completions, a request that Responses would take. */
const USE_RESPONSES = /function tools with reasoning|\bv1\/responses\b/i;

/** The models for which a server, such as Azure or a gateway, has answered so and then served Responses. */
const needResponses = new WeakMap<ProviderSettings, Set<string>>();

function speakerFor(settings: ProviderSettings, { model }: ModelCall): Speaker {
  return settings.api === 'responses' || needResponses.get(settings)?.has(model.id) ? responses : chat;
}

export const buildRequest: Speaker['buildRequest'] = (settings, call) =>
  speakerFor(settings, call).buildRequest(settings, call);

export const complete: Adapter = async (connection, call) => {
  const { settings } = connection;
  const speaker = speakerFor(settings, call);
  const first = await speaker.complete(connection, call);
  if (first.ok || first.partial || speaker === responses || !USE_RESPONSES.test(first.failure.message))
    return first;

  const second = await responses.complete(connection, call);
  if (second.ok || second.partial || second.failure.code !== 'model_not_found') {
    needResponses.set(settings, (needResponses.get(settings) ?? new Set<string>()).add(call.model.id));
    return second;
  }
  const message = `${first.failure.message} (${settings.base_url} does not serve Responses. Have it do so, or set "effort: none" on the model.)`;
  return { ...first, failure: { ...first.failure, message } };
};
