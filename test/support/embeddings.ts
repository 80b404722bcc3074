// A server of OpenAI's /embeddings, to which words on the same line of TOPICS mean the same.
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { json } from 'node:stream/consumers';

const TOPICS = [/car|automobile/, /dog|puppy/, /invoice|bill/];
export const TOKENS_A_TEXT = 10;
/** At the price that `models` gives. */
export const USD_A_TEXT = 0.001;

export async function startEmbeddings(defer: (cleanup: () => unknown) => void) {
  const fake = { texts: [] as string[], refuses: undefined as RegExp | undefined, stalls: false };
  const server = createServer((request, response) => {
    void json(request).then((body) => {
      const { model, input } = body as { model: string; input: string[] };
      const isRefused = input.some((text) => fake.refuses?.test(text));
      response.writeHead(isRefused ? 400 : 200, { 'content-type': 'application/json' });
      if (isRefused) return response.end('{"error":{"message":"refused by the test"}}');
      fake.texts.push(...input);
      if (fake.stalls) return;
      const data = input.map((text, index) => {
        const topics = TOPICS.map((topic) => Number(topic.test(text)));
        // The second model has the same size, and puts a car where the first puts an invoice.
        if (model === 'second') topics.reverse();
        return { index, embedding: [...topics, Number(!topics.includes(1))] };
      });
      return response.end(
        JSON.stringify({ data: data.reverse(), usage: { prompt_tokens: input.length * TOKENS_A_TEXT } }),
      );
    });
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  defer(() => server.close().closeAllConnections());
  const model = (id: string) => ({ provider: 'vectors', id, price: { input: 100, output: 0 } });
  return Object.assign(fake, {
    providers: {
      vectors: { type: 'openai', base_url: `http://127.0.0.1:${(server.address() as AddressInfo).port}/v1` },
    },
    models: { first: model('first'), second: model('second') },
  });
}
