// A provider in either of OpenAI's protocols, whose server gives the answer that a test names.
import { createProvider } from '../../src/platform/models/providers.js';
import { ProviderSettings } from '../../src/platform/models/settings.js';
import { callWith } from './model-calls.js';
import { type Answer, useModelServer } from './model-server.js';

export function useWire(type: string) {
  const server = useModelServer();
  const settings = (own: object = {}) =>
    ProviderSettings.parse({ type, base_url: `${server.url}/v1`, ...own });

  async function complete(
    answer: Answer,
    own: object = {},
    call = callWith(),
    apiKey?: string,
  ): Promise<any> {
    const contentType = (answer.status ?? 200) === 200 ? 'text/event-stream' : 'application/json';
    server.answer = { ...answer, headers: { 'content-type': contentType, ...answer.headers } };
    server.requests = [];
    let streamed = '';
    const onChunk = (text: string) => {
      streamed += text;
      call.onChunk(text);
    };
    const result = await createProvider(settings(own), apiKey).complete({ ...call, onChunk });
    return { ...result, streamed, request: server.requests.at(-1) };
  }
  return { settings, complete };
}
