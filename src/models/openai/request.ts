import type OpenAI from 'openai';
import type { ModelSpec } from '../../domain/definition.js';
import { type JsonObject, isJsonObject } from '../../domain/json.js';
import { toWireTool } from '../blocks/schemas.js';
import type { ModelCall } from '../provider.js';
import type { ProviderSettings } from '../settings.js';
import { toMessages } from './messages.js';
import { toOutputFormat } from './output-format.js';

export function buildRequest(
  settings: ProviderSettings,
  call: ModelCall,
): OpenAI.ChatCompletionCreateParamsStreaming {
  const { model, prompt } = call;
  const tools = prompt.tools.map(toWireTool).map(({ name, description, schema }) => ({
    type: 'function' as const,
    function: { name, description, parameters: schema },
  }));
  const format = toOutputFormat(prompt.outputSchema);
  return {
    ...paramsOf(settings, model),
    model: model.id,
    messages: toMessages(settings, call),
    ...(tools.length > 0 && { tools }),
    ...(format && { response_format: { type: 'json_schema', json_schema: format } }),
    ...effortFields(settings.effort_field, model),
    [settings.max_tokens_field]: call.maxOutputTokens,
    stream: true,
    ...(settings.stream_usage && { stream_options: { include_usage: true } }),
  };
}

const OPENAI_TYPES: ProviderSettings['type'][] = ['openai', 'openai-responses', 'azure'];

/**
 * Unless a request names a service tier, OpenAI uses the project's, which may cost twice what was reserved.
 * `service_tier: null` is for a gateway that refuses the field.
 */
export function paramsOf({ type, base_url }: ProviderSettings, { id, params }: ModelSpec): JsonObject {
  const isOpenAis =
    OPENAI_TYPES.includes(type) &&
    (/^(gpt-(?!oss)|o\d)/i.test(id) || /(^|\.)api\.openai\.com$/.test(new URL(base_url).hostname));
  const { service_tier: tier = isOpenAis ? 'default' : null, ...others } = params;
  return tier === null ? others : { ...others, service_tier: tier };
}

export function effortFields(
  field: ProviderSettings['effort_field'],
  { effort, params }: ModelSpec,
): JsonObject {
  if (!effort) return {};
  switch (field) {
    case 'reasoning_effort':
      return { reasoning_effort: effort };
    case 'reasoning':
      return { reasoning: { ...(isJsonObject(params.reasoning) && params.reasoning), effort } };
    case 'thinking':
      return effort === 'none'
        ? { thinking: { type: 'disabled' } }
        : { thinking: { type: 'enabled' }, reasoning_effort: effort };
    case 'none':
      return {};
  }
}
