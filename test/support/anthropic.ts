import { assertValidAnthropicRequest, errorEvent } from './anthropic-wire.js';
import { type Answer, frames, jsonAnswer, useModelServer } from './model-server.js';

export * from './anthropic-wire.js';

export function useAnthropic() {
  return useModelServer((url, body) => {
    if (url !== '/v1/messages') return refusal(404, 'not_found_error', 'Not found');
    try {
      assertValidAnthropicRequest(body);
      return undefined;
    } catch (error) {
      return refusal(400, 'invalid_request_error', String(error));
    }
  });
}

export function refusal(status: number, type: string, message: string, errorCode?: string): Answer {
  return jsonAnswer(status, errorEvent(type, message, errorCode), { 'retry-after': '7' });
}

export function sse(events: any[], options: Partial<Answer> = {}): Answer {
  return { headers: { 'content-type': 'text/event-stream' }, body: frames(events), ...options };
}
