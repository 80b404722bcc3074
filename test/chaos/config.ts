import { type Outside, configFor } from '../support/outside.js';

/** `look` reads, `save` is idempotent, and `pay` is external and gated. */
export function chaosConfig(outside: Outside): object {
  const config = configFor(outside);
  config.providers.mock.idle_timeout = '10s';
  config.secrets = { process: { env: 'MODEL_KEY' } };
  for (const tool of Object.values<any>(config.tools)) {
    tool.headers = { 'x-process': '${secret:process}' };
    tool.parameters.properties = { ref: { type: 'string' }, amount: { type: 'number' } };
  }
  const helper = { model: 'small', tools: ['look', 'save', 'pay', 'shell'], approval: { allow: ['save'] } };
  const clerk = { ...helper, tools: [...helper.tools, 'python'], delegates: ['helper'] };
  const steps = [
    { id: 'first', tool: 'save', arguments: { ref: '${context.run}.0' } },
    {
      id: 'parts',
      map: '${context.parts}',
      steps: [{ id: 'part', agent: 'helper', task: '${input}/${item}' }],
    },
    { id: 'last', tool: 'pay', arguments: { ref: '${context.run}.3', amount: 7 } },
  ];
  const output = { first: '${steps.first}', parts: '${steps.parts}', last: '${steps.last}' };
  // An abandoned payment fails its step, and must not end the run.
  const options = {
    steps: steps.map((step) => (step.tool ? { ...step, on_error: 'continue' } : step)),
    output,
  };
  config.agents = { helper, clerk, line: { ...clerk, strategy: 'pipeline', options } };
  return config;
}
