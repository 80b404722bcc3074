import { afterAll, expect, test } from '@jest/globals';
import { useCleanup, useOutside } from '../support/hooks.js';
import { Service } from '../support/service.js';
import { startLlama } from './llama.js';

const defer = useCleanup(afterAll);
const outside = useOutside();

test('a real model calls a tool, waits through a crash for its approval, and answers from the result', async () => {
  const llama = await startLlama();
  defer(() => llama.stop());
  process.stderr.write(`The model is ${llama.model}\n`);
  const service = await new Service(defer, {
    providers: { llama: { type: 'openai', base_url: llama.baseUrl } },
    models: {
      local: {
        provider: 'llama',
        id: llama.model,
        max_output_tokens: 80,
        price: { input: 1, output: 1 },
        params: { temperature: 0 },
      },
    },
    tools: {
      get_weather: {
        type: 'http',
        url: `${outside.url}/tool/weather`,
        description: 'Get the current weather in a city',
        parameters: { type: 'object', properties: { city: { type: 'string' } }, required: ['city'] },
        effect: 'read',
        requires_approval: true,
      },
    },
    agents: {
      helper: {
        model: 'local',
        instructions: 'You are a helpful assistant.',
        tools: ['get_weather'],
        budget: { max_turns: 4, on_exceeded: 'fail' },
      },
    },
  }).start();
  outside.tools.weather = () => '23 degrees, foggy';

  const run = await service.post('/v1/runs', { agent: 'helper', input: 'What is the weather in Lima?' });
  const [approval] = await service.pending(run);
  expect(approval).toMatchObject({ tool: 'get_weather', arguments: { city: 'Lima' } });
  await service.crash();
  await service.decide(approval, { decision: 'approve' });

  const { output, usage } = await service.reach(run, 'completed');
  process.stderr.write(`It answered: ${output}\n`);
  expect(output).toMatch(/23/);
  expect(outside.hits).toHaveLength(1);
  expect(usage).toMatchObject({ model_calls: 2, estimated: false });
  expect(usage.cost_usd).toBeCloseTo((usage.input_tokens + usage.output_tokens) / 1e6, 9);
});
