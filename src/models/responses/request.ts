import type OpenAI from 'openai';
import { isJsonObject } from '../../domain/json.js';
import { toWireTool } from '../blocks/schemas.js';
import { toOutputFormat } from '../openai/output-format.js';
import { effortFields, paramsOf } from '../openai/request.js';
import type { ModelCall } from '../provider.js';
import type { ProviderSettings } from '../settings.js';
import { toInput } from './input.js';

export function buildRequest(
  settings: ProviderSettings,
  call: ModelCall,
): OpenAI.Responses.ResponseCreateParamsStreaming {
  const { model, prompt } = call;
  const tools = prompt.tools.map(toWireTool).map(({ name, description, schema }) => ({
    type: 'function' as const,
    name,
    description,
    parameters: schema,
    // Unless told, this protocol makes every optional argument required.
    strict: false,
  }));
  const format = toOutputFormat(prompt.outputSchema);
  const text = isJsonObject(model.params.text) && model.params.text;
  // Not as top-level `instructions`, which GPT-6.2 and later read after the input and never cache.
  const system = prompt.instructions
    ? [{ role: 'system' as const, content: prompt.instructions.toWellFormed() }]
    : [];
  const isReasoning = model.effort !== undefined || model.params.reasoning !== undefined;
  return {
    // OpenAI sends it unasked. Other servers may not, or may refuse this for a model that does not reason.
    ...(isReasoning && settings.send_reasoning !== 'never' && { include: ['reasoning.encrypted_content'] }),
    ...paramsOf(settings, model),
    model: model.id,
    input: [...system, ...toInput(settings, call)],
    ...(tools.length > 0 && { tools }),
    ...(format && { text: { ...text, format: { type: 'json_schema', ...format } } }),
    ...effortFields(settings.effort_field === 'none' ? 'none' : 'reasoning', model),
    max_output_tokens: call.maxOutputTokens,
    store: false,
    stream: true,
  };
}
