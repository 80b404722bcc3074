// Calls to a model, written out.
import type { ModelSpec } from '../../src/domain/definition.js';
import type {
  CallResult,
  Image,
  ModelReply,
  ToolCall,
  TranscriptEntry,
} from '../../src/domain/transcript.js';
import type { Prompt } from '../../src/domain/prompt.js';
import type { ModelCall } from '../../src/platform/models/provider.js';

export const TOOL = { name: 'f', description: '', parameters: { type: 'object' } };
export const IMAGE: Image = { media_type: 'image/png', hash: 'h' };
export const STRICT_SCHEMA = {
  type: 'object',
  properties: { n: { type: 'integer' } },
  required: ['n'],
  additionalProperties: false,
};

export const user = (text: string, images?: Image[]): TranscriptEntry => ({ role: 'user', text, images });

export const callOf = (id: string, args = '{}', name = 'f') => ({ id, name, arguments: args });

/** A call may be given as just its id. */
export function turn(
  fields: Partial<Omit<ModelReply, 'calls'>> & { calls?: (ToolCall | string)[] },
  results?: CallResult[],
): TranscriptEntry {
  const calls = (fields.calls ?? []).map((call) => (typeof call === 'string' ? callOf(call) : call));
  return {
    role: 'assistant',
    reply: { provider: 'mock', model: 'm', text: '', stop: 'end', ...fields, calls },
    results: results ?? calls.map(() => ({ text: 'ok', isError: false })),
  };
}

type CallFields = Partial<Omit<ModelCall, 'model' | 'prompt'> & Prompt>;
export type CallOptions = CallFields & { model?: Partial<ModelSpec> };

export function callWith(fields: CallFields = {}, model: Partial<ModelSpec> = {}): ModelCall {
  const { instructions = '', tools = [], transcript = [user('task')], outputSchema, ...rest } = fields;
  return {
    model: {
      name: 'm',
      provider: 'mock',
      id: 'm',
      context_window: null,
      max_output_tokens: 99,
      price: null,
      params: {},
      ...model,
    },
    prompt: { instructions, tools, transcript, outputSchema },
    maxOutputTokens: 99,
    signal: new AbortController().signal,
    imageData: () => 'AAAA',
    onChunk: () => {},
    ...rest,
  };
}

/** For the protocols that go by the model's id, need a tool to take calls, and think within the output cap. */
export function callTo(id: string, { model, ...fields }: CallOptions = {}): ModelCall {
  const usual = { tools: [TOOL], transcript: [user('Hi')], maxOutputTokens: 4096, imageData: () => 'aW1n' };
  return callWith({ ...usual, ...fields }, { id, max_output_tokens: 4096, ...model });
}
