import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { useCleanup, useOutside } from '../support/hooks.js';
import { Service } from '../support/service.js';
import { startLlama } from './llama.js';

const CONTEXT_TOKENS = 2048;
const TASK = 'What is the weather in Lima?';

const defer = useCleanup(afterAll);
const outside = useOutside();
const service = new Service(defer);

beforeAll(async () => {
  const llama = await startLlama({ contextTokens: CONTEXT_TOKENS });
  defer(() => llama.stop());
  process.stderr.write(`The model is ${llama.model}\n`);
  // No context_window: Perdure must find it out from the server.
  const model = {
    id: llama.model,
    max_output_tokens: 80,
    price: { input: 1, output: 1 },
    params: { temperature: 0 },
  };
  service.config = {
    providers: {
      chat: { type: 'llamacpp', base_url: llama.baseUrl },
      messages: { type: 'anthropic', base_url: llama.baseUrl },
    },
    models: { openai: { ...model, provider: 'chat' }, anthropic: { ...model, provider: 'messages' } },
    tools: {
      get_weather: {
        type: 'http',
        url: `${outside.url}/tool/weather`,
        description: 'Get the current weather in a city',
        parameters: { type: 'object', properties: { city: { type: 'string' } }, required: ['city'] },
        effect: 'idempotent',
      },
    },
    agents: {
      helper: {
        model: 'openai',
        instructions: 'You are a helpful assistant.',
        tools: ['get_weather'],
        budget: { max_turns: 6, on_exceeded: 'fail' },
      },
    },
  };
  await service.start();
});

describe.each(['openai', 'anthropic'])('a real model through the %s adapter', (model) => {
  async function ask(fields: object = {}) {
    const run = await service.post('/v1/runs', { agent: 'helper', input: TASK, model, ...fields });
    const [approval] = await service.pending(run);
    expect(approval).toMatchObject({ tool: 'get_weather', arguments: { city: 'Lima' } });
    return { run, approve: () => service.decide(approval, { decision: 'approve' }) };
  }

  test('calls a tool, waits through a crash for its approval, and answers from the result', async () => {
    outside.tools.weather = () => '23 degrees, foggy';
    const { run, approve } = await ask();
    await service.crash();
    await approve();
    const { output, usage } = await service.reach(run, 'completed');
    process.stderr.write(`It answered: ${output}\n`);
    expect([output, outside.hits.length]).toEqual([expect.stringMatching(/23/), 1]);
    expect(usage).toMatchObject({ model_calls: 2, estimated: false });
    expect(usage.cost_usd).toBeCloseTo((usage.input_tokens + usage.output_tokens) / 1e6, 9);

    const other = model === 'openai' ? 'anthropic' : 'openai';
    expect(
      (await service.reach(await service.replay(run, { from_step: 3, model: other }), 'completed')).output,
    ).toMatch(/23/);
  });

  test('really overflows the server’s window, is compacted, and goes on', async () => {
    outside.tools.weather = () => `23 degrees, foggy. ${'No warnings are in force today. '.repeat(400)}`;
    const { run, approve } = await ask({ budget: { max_turns: 2 } });
    await approve();
    const events = await service.get(`/v1/runs/${run.id}/events`, { accept: 'text/event-stream' });
    expect(events).toMatch(/"context_overflow".*context\.compacted.*model\.completed/s);
    const last = (await service.steps(run)).findLast(({ kind }) => kind === 'model');
    process.stderr.write(`After compaction it said: ${last.text}\n`);
    expect(last).toMatchObject({ purpose: 'turn', status: 'completed' });
  });

  test('passes the probe', async () => {
    expect((await service.post('/v1/providers/probe', { model })).data).toMatchObject([{ ok: true }]);
  });
});
