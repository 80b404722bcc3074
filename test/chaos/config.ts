import { type Outside, configFor } from '../support/outside.js';

/** A call costs a little over a cent. The tight cap fits one beside the first, where three are wanted at once. */
export const TIGHT_USD = 0.04;

/** `pay` as a user would write it: with a default, and with a client that throws whatever went wrong. */
export const chargeModule = ({ url }: Outside) => `import { defineTool, z } from 'perdure';
export default defineTool({
  description: 'Does pay',
  parameters: z.object({ ref: z.string(), amount: z.number(), currency: z.string().default('EUR') }),
  async run(args, call) {
    const headers = { 'idempotency-key': call.idempotencyKey, 'x-process': call.secret('process'), connection: 'close' };
    const options = { method: 'POST', headers, body: JSON.stringify(args), redirect: 'error', signal: call.signal };
    const reply = await fetch('${url}/tool/pay', options);
    if (!reply.ok) throw new Error('The gateway answered ' + reply.status);
    return reply.text();
  },
});`;

/** `look` reads, `save` is idempotent, and `pay` and `charge` are external and gated. */
export function chaosConfig(outside: Outside, { hasLook = true } = {}): object {
  const config = configFor(outside);
  config.providers.mock.idle_timeout = '10s';
  config.models.narrow = {
    ...config.models.small,
    id: 'narrow-1',
    context_window: 4000,
    max_output_tokens: 400,
  };
  config.secrets = { process: { env: 'MODEL_KEY' }, signing: { env: 'WEBHOOK_SECRET' } };
  for (const tool of Object.values<any>(config.tools)) {
    tool.headers = { 'x-process': '${secret:process}' };
    tool.parameters.properties = { ref: { type: 'string' }, amount: { type: 'number' } };
  }
  config.tools.charge = { type: 'module', path: './charge.mjs' };
  const hook = { url: `${outside.url}/tool/hook`, secret: 'signing', retry_after: Array(50).fill('2s') };
  config.webhooks = { ends: { ...hook, events: ['run.completed'] } };

  const tools = [...(hasLook ? ['look'] : []), 'save', 'pay', 'charge'];
  const helper = { model: 'small', tools: [...tools, 'shell'], approval: { allow: ['save'] } };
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
  config.agents = {
    helper,
    clerk,
    line: { ...clerk, strategy: 'pipeline', options },
    thrifty: { ...clerk, budget: { max_usd: TIGHT_USD } },
    talker: { ...helper, tools, model: 'narrow' },
    planner: { ...helper, tools, strategy: 'planner', options: { dispatch: false, reflect: false } },
    reader: {
      model: 'small',
      tools: ['read_file', 'write_file', 'web_fetch'],
      network: { private: ['127.0.0.0/8'] },
    },
  };
  return config;
}
