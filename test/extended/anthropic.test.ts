import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { eventsOf, sse, useAnthropic } from '../support/anthropic.js';
import { useCleanup } from '../support/hooks.js';
import { Service } from '../support/service.js';

const server = useAnthropic();
const service = new Service(useCleanup(afterAll));
beforeAll(async () => {
  Object.assign(service.env, { ANTHROPIC_API_KEY: 'anthropic-key-1', ANTHROPIC_BASE_URL: server.url });
  await service.start();
});

const run = () => service.post('/v1/runs?wait=60', { agent: 'default', input: 'Hello' });

test('ANTHROPIC_API_KEY alone gives a priced `default` agent, whose built-in tools the API accepts', async () => {
  server.answer = sse(eventsOf([{ type: 'text', text: 'Hi' }]));
  const { output, usage, budget } = await run();
  expect([output, usage.cost_usd > 0, budget.max_usd]).toEqual(['Hi', true, 5]);
  const { headers, body } = server.requests.at(-1)!;
  expect([headers['x-api-key'], body.tools.map(({ name }: any) => name)]).toEqual([
    'anthropic-key-1',
    expect.arrayContaining(['shell', 'read_result']),
  ]);
});

test('a paused turn is resumed, with a bound', async () => {
  server.requests = [];
  server.answer = sse(
    eventsOf(
      [{ type: 'server_tool_use', id: 'srvtoolu_1', name: 'web_search', input: '{"query":"x"}' }],
      'pause_turn',
    ),
  );
  expect((await run()).error).toEqual({
    code: 'no_answer',
    message: expect.stringMatching(/paused 10 times/),
  });
  expect([server.requests.length, server.requests[1]!.body.messages.at(-1).role]).toEqual([10, 'assistant']);
});
