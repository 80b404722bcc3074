import type Anthropic from '@anthropic-ai/sdk';
import type { JsonObject } from '../../domain/json.js';
import { identifyClaude, mergeFields, withThinking } from '../blocks/claude.js';
import {
  type Part,
  beganUnthinking,
  cacheBoundaries,
  nonBlank,
  toConversation,
} from '../blocks/conversation.js';
import { enforceable, toWireTool } from '../blocks/schemas.js';
import type { ModelCall } from '../provider.js';
import type { ProviderSettings } from '../settings.js';

export function buildRequest(
  settings: ProviderSettings,
  call: ModelCall,
): Anthropic.MessageCreateParamsStreaming {
  const { model, prompt, maxOutputTokens } = call;
  const conversation = toConversation('anthropic', call);
  const cached = (blocks: JsonObject[]) =>
    settings.prompt_cache && blocks.length > 0
      ? blocks.with(-1, { ...blocks.at(-1), cache_control: { type: 'ephemeral' } })
      : blocks;

  const boundaries = cacheBoundaries(conversation);
  const messages = conversation.map((message) => {
    const blocks = message.parts.map((part) => toBlock(part, call));
    return { role: message.role, content: boundaries.includes(message) ? cached(blocks) : blocks };
  });
  const system = nonBlank(prompt.instructions).map((part) => toBlock(part, call));
  const tools: JsonObject[] = [
    ...prompt.tools.map(toWireTool).map(({ schema, ...tool }) => ({ ...tool, input_schema: schema })),
    // The provider's own, such as web search.
    ...(Array.isArray(model.params.tools) ? (model.params.tools as JsonObject[]) : []),
  ];

  const takesSchema = (identifyClaude(model.id)?.version ?? Infinity) >= 4.5;
  const schema = takesSchema ? enforceable(prompt.outputSchema) : undefined;
  const fields = mergeFields(model.params, {
    output_config: schema && { format: { type: 'json_schema', schema } },
  });
  const request: JsonObject = {
    ...withThinking(fields, {
      modelId: model.id,
      effort: model.effort,
      maxOutputTokens,
      beganUnthinking: beganUnthinking(conversation),
    }),
    model: model.id,
    max_tokens: maxOutputTokens,
    // Tools precede the instructions in the prefix, so one marker covers both for every run of the agent.
    ...(tools.length > 0 && { tools: system.length > 0 ? tools : cached(tools) }),
    ...(system.length > 0 && { system: cached(system) }),
    messages,
    stream: true,
  };
  // Blocks and params that the SDK does not know must pass through.
  return request as unknown as Anthropic.MessageCreateParamsStreaming;
}

function toBlock(part: Part, call: ModelCall): JsonObject {
  switch (part.kind) {
    case 'text':
      return { ...part.fields, type: 'text', text: part.text };
    case 'image':
      return {
        type: 'image',
        source: { type: 'base64', media_type: part.image.media_type, data: call.imageData(part.image) },
      };
    case 'call':
      return { ...part.fields, type: 'tool_use', id: part.id, name: part.name, input: part.input };
    case 'result':
      return {
        type: 'tool_result',
        tool_use_id: part.id,
        content: part.content.map((inner) => toBlock(inner, call)),
        ...(part.isError && { is_error: true }),
      };
    case 'thinking':
    case 'other':
      return part.block;
  }
}
