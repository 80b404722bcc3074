import type {
  ContentBlock,
  ConverseStreamCommandInput,
  ImageFormat,
  SystemContentBlock,
  ToolResultContentBlock,
} from '@aws-sdk/client-bedrock-runtime';
import { type JsonObject, isJsonObject } from '../../../domain/json.js';
import { identifyClaude, mergeFields, withThinking } from '../blocks/claude.js';
import {
  type Message,
  type Part,
  append,
  beganUnthinking,
  cacheBoundaries,
  nonBlank,
  textPart,
  toConversation,
} from '../blocks/conversation.js';
import { enforceable, toWireTool } from '../blocks/schemas.js';
import type { ModelCall } from '../provider.js';
import type { ProviderSettings } from '../settings.js';

const CACHE_POINT = { cachePoint: { type: 'default' } } as const;

export function buildRequest(settings: ProviderSettings, call: ModelCall): ConverseStreamCommandInput {
  const { model, prompt, maxOutputTokens } = call;
  const traits = traitsOf(model.id);
  const caches = settings.prompt_cache && traits.caches;
  const conversation = fitToModel(toConversation('bedrock', call), traits);

  const boundaries = caches ? cacheBoundaries(conversation) : [];
  const messages = conversation.map((message) => {
    const content = message.parts.map((part) => toBlock(part, call));
    const isMarked =
      boundaries.includes(message) && (traits.cachesResults || message.parts.at(-1)?.kind !== 'result');
    return { role: message.role, content: isMarked ? [...content, CACHE_POINT] : content };
  });
  const system: SystemContentBlock[] = nonBlank(prompt.instructions).map(({ text }) => ({ text }));
  const tools = prompt.tools
    .map(toWireTool)
    .map(({ schema, ...tool }) => ({ toolSpec: { ...tool, inputSchema: { json: schema } } }));

  const { converse, inference, native } = sortParams(model.params);
  const nativeFields = identifyClaude(model.id)
    ? withThinking(native, {
        modelId: model.id,
        effort: model.effort,
        maxOutputTokens,
        beganUnthinking: beganUnthinking(conversation),
      })
    : native;
  const schema = traits.takesSchema ? enforceable(prompt.outputSchema) : undefined;
  return {
    ...mergeFields(converse, {
      inferenceConfig: { ...inference, maxTokens: maxOutputTokens },
      toolConfig: tools.length > 0 ? { tools } : undefined,
      outputConfig: schema && {
        textFormat: {
          type: 'json_schema',
          structure: { jsonSchema: { name: 'output', schema: JSON.stringify(schema) } },
        },
      },
      additionalModelRequestFields: Object.keys(nativeFields).length > 0 ? nativeFields : undefined,
    }),
    modelId: model.id,
    ...(system.length > 0 && { system: caches ? [...system, CACHE_POINT] : system }),
    messages,
  };
}

function fitToModel(conversation: Message[], traits: ReturnType<typeof traitsOf>): Message[] {
  const fitted: Message[] = [];
  for (const { role, parts: given } of conversation) {
    const parts = traits.takesRichResults ? given : withPlainResults(given);
    const toolParts = parts.filter(({ kind }) => kind === 'call' || kind === 'result');
    if (traits.mixesTextWithTools || [0, parts.length].includes(toolParts.length)) {
      append(fitted, role, parts);
      continue;
    }
    append(fitted, role, toolParts);
    if (role === 'assistant') continue;
    append(fitted, 'assistant', [textPart('(results received)')]);
    append(fitted, 'user', parts.slice(toolParts.length));
  }
  return fitted;
}

/** An error is said in words, and the images follow the results. */
function withPlainResults(parts: Part[]): Part[] {
  const results = parts.filter((part) => part.kind === 'result');
  const plain = results.map((result): Part => {
    const text = result.content.find((inner) => inner.kind === 'text')?.text ?? '(the image follows)';
    return { ...result, isError: false, content: [textPart(result.isError ? `Error: ${text}` : text)] };
  });
  const images = results.flatMap(({ content }) => content.filter(({ kind }) => kind === 'image'));
  return [...plain, ...images, ...parts.slice(results.length)];
}

function toBlock(part: Part, call: ModelCall): ContentBlock {
  switch (part.kind) {
    case 'text':
      return { text: part.text };
    case 'image': {
      const format = part.image.media_type.slice('image/'.length) as ImageFormat;
      return { image: { format, source: { bytes: Buffer.from(call.imageData(part.image), 'base64') } } };
    }
    case 'call':
      return { toolUse: { toolUseId: part.id, name: part.name, input: part.input } } as ContentBlock;
    case 'result': {
      const blocks = part.content.map((inner) => toBlock(inner, call) as ToolResultContentBlock);
      return {
        toolResult: { toolUseId: part.id, content: blocks, ...(part.isError && { status: 'error' }) },
      };
    }
    case 'thinking':
    case 'other':
      return withBytes(part.block) as unknown as ContentBlock;
  }
}

/** Redacted reasoning is stored in base64, and the SDK wants its bytes. */
function withBytes(block: JsonObject): JsonObject {
  const redacted = isJsonObject(block.reasoningContent) ? block.reasoningContent.redactedContent : undefined;
  return typeof redacted === 'string'
    ? { reasoningContent: { redactedContent: Buffer.from(redacted, 'base64') } }
    : block;
}

const CONVERSE_FIELDS = new Set([
  'inferenceConfig',
  'toolConfig',
  'guardrailConfig',
  'outputConfig',
  'performanceConfig',
  'serviceTier',
  'requestMetadata',
  'projectIdentifier',
  'additionalModelResponseFieldPaths',
]);

const INFERENCE_FIELDS = new Map([
  ['temperature', 'temperature'],
  ['topP', 'topP'],
  ['top_p', 'topP'],
  ['stopSequences', 'stopSequences'],
  ['stop_sequences', 'stopSequences'],
]);

/** The SDK drops in silence any field that Converse lacks, so the rest go to the model as its own. */
function sortParams({
  additionalModelRequestFields: given,
  ...params
}: JsonObject): Record<'converse' | 'inference' | 'native', JsonObject> {
  const converse: JsonObject = {};
  const inference: JsonObject = {};
  const native: JsonObject = isJsonObject(given) ? { ...given } : {};
  for (const [name, value] of Object.entries(params)) {
    const inferenceName = INFERENCE_FIELDS.get(name);
    if (inferenceName) inference[inferenceName] = value;
    else if (CONVERSE_FIELDS.has(name)) converse[name] = value;
    else native[name] = value;
  }
  // The budget rests on our own output cap.
  const { max_tokens: _cap, maxTokens: _sameCap, ...uncapped } = native;
  return { converse, inference, native: uncapped };
}

/**
 * Converse is one API, but each model refuses a request that has a part which it lacks. An id that names no
 * model, such as an application inference profile's, is sent only what all of them take.
 */
function traitsOf(modelId: string) {
  const claude = identifyClaude(modelId);
  const version = claude?.version ?? 0;
  const isNova = /amazon\.nova-(2-)?(micro|lite|pro|premier)/.test(modelId);
  return {
    caches: isNova || version >= 3.7 || (version === 3.5 && claude?.family === 'haiku'),
    /** Whether a cache point may follow a tool result. */
    cachesResults: !isNova,
    /** Whether a tool result may have a status and images. */
    takesRichResults: isNova || claude !== undefined,
    mixesTextWithTools: !/\b(meta|mistral)\./.test(modelId),
    takesSchema: version === 4.5 || version === 4.6,
  };
}
