// The mock model's three protocols. Scripts see each request in the form of Chat Completions.
import { assertValidAnthropicRequest, errorEvent, eventsOf } from './anthropic-wire.js';
import { assertValidChatRequest } from './chat-validator.js';
import type { Reply } from './outside.js';
import { type Refusal, refusalByOpenAi } from './provider-rules.js';
import { assertValidResponsesRequest } from './responses-validator.js';

export interface Usage {
  prompt_tokens: number;
  completion_tokens: number;
}

export interface Dialect {
  /** Throws on a malformed request. Returns the provider's refusal of one that is well formed. */
  vet(body: any): Refusal | undefined;
  messagesOf(body: any): any[];
  errorBody(error: Omit<Refusal, 'status'>): object;
  /** The events up to the end of the content, and those that end the reply. */
  content(reply: Reply, turn: number, usage: Usage): object[];
  ending(reply: Reply, turn: number, usage: Usage): object[];
}

export const delta = (fields: object, finish_reason: string | null = null) => ({
  choices: [{ delta: fields, finish_reason }],
});

function callsOf({ calls = [] }: Reply, turn: number) {
  return calls.map(([name, args = {}], index) => ({
    id: `t${turn}c${index}`,
    name,
    arguments: typeof args === 'string' ? args : JSON.stringify(args),
  }));
}

const openAiError = (error: object) => ({ error });

const chat: Dialect = {
  vet: (body) => (assertValidChatRequest(body), refusalByOpenAi('chat', body)),
  messagesOf: (body) => body.messages,
  errorBody: openAiError,
  content: (reply, turn) => [
    delta({ role: 'assistant' }),
    ...(reply.text ?? '').split(/(?<= )/).map((content) => delta({ content })),
    ...callsOf(reply, turn).map(({ id, ...fn }, index) =>
      delta({ tool_calls: [{ index, id, type: 'function', function: fn }] }),
    ),
  ],
  ending: (reply, _turn, usage) => [
    delta({}, reply.finish ?? (reply.calls ? 'tool_calls' : 'stop')),
    ...(reply.omitUsage ? [] : [{ choices: [], usage, ...reply.envelope }]),
  ],
};

function outputOf(reply: Reply, turn: number): object[] {
  const content = [{ type: 'output_text', text: reply.text }];
  return [
    { type: 'reasoning', id: `rs_${turn}`, summary: [], encrypted_content: `sealed-${turn}` },
    ...(reply.text ? [{ type: 'message', id: `msg_${turn}`, role: 'assistant', content }] : []),
    ...callsOf(reply, turn).map(({ id, ...call }) => ({
      type: 'function_call',
      id: `fc_${id}`,
      call_id: id,
      ...call,
    })),
  ];
}

const responses: Dialect = {
  vet: (body) => (assertValidResponsesRequest(body), refusalByOpenAi('responses', body)),
  messagesOf({ input }) {
    const messages: any[] = [];
    for (const item of input) {
      if (item.type === 'function_call_output') messages.push({ role: 'tool', content: item.output });
      else if (item.role && item.role !== 'assistant') messages.push(item);
      // One reply is several items in a row.
      else if (messages.at(-1).role !== 'assistant')
        messages.push({ role: 'assistant', content: item.content });
    }
    return messages;
  },
  errorBody: openAiError,
  content: (reply, turn) => [
    { type: 'response.created', response: { id: `resp_${turn}` } },
    ...(reply.text ? [{ type: 'response.output_text.delta', delta: reply.text }] : []),
    ...outputOf(reply, turn).map((item) => ({ type: 'response.output_item.done', item })),
  ],
  ending(reply, turn, { prompt_tokens, completion_tokens }) {
    const usage = { input_tokens: prompt_tokens, output_tokens: completion_tokens };
    return [
      { type: 'response.completed', response: { output: outputOf(reply, turn), usage, ...reply.envelope } },
    ];
  },
};

function anthropicEvents(reply: Reply, turn: number, usage: Usage): object[] {
  const blocks = [
    ...(reply.text ? [{ type: 'text', text: reply.text }] : []),
    ...callsOf(reply, turn).map(({ arguments: input, ...call }) => ({ type: 'tool_use', ...call, input })),
  ];
  const events = eventsOf(blocks, reply.calls ? 'tool_use' : 'end_turn');
  events[0].message.usage.input_tokens = usage.prompt_tokens;
  events.at(-2).usage.output_tokens = usage.completion_tokens;
  return events;
}

const anthropic: Dialect = {
  vet: (body) => void assertValidAnthropicRequest(body),
  messagesOf: ({ system, messages }) => [
    ...(system ? [{ role: 'system', content: system }] : []),
    ...messages.flatMap(({ role, content }: any) =>
      role === 'assistant'
        ? [{ role, content }]
        : content.map((block: any) =>
            block.type === 'tool_result'
              ? { role: 'tool', content: block.content }
              : { role, content: [block] },
          ),
    ),
  ],
  errorBody: ({ code = 'invalid_request_error', message }) => errorEvent(code, message),
  content: (reply, turn, usage) => anthropicEvents(reply, turn, usage).slice(0, -2),
  ending: (reply, turn, usage) => anthropicEvents(reply, turn, usage).slice(-2),
};

export const DIALECTS: Record<string, Dialect> = {
  '/v1/chat/completions': chat,
  '/v1/responses': responses,
  '/v1/messages': anthropic,
};

/** The images of a request in any of the three, in order. */
export function imagesIn(body: unknown): { type: string; data: string }[] {
  const images: { type: string; data: string }[] = [];
  JSON.stringify(body, (key, value) => {
    const url = key === 'image_url' && (value.url ?? value);
    const [, type = value?.media_type, data = value?.data] =
      /^data:(.+?);base64,(.*)$/s.exec(url || '') ?? [];
    if (url || (key === 'source' && value?.type === 'base64')) images.push({ type, data });
    return value;
  });
  return images;
}
