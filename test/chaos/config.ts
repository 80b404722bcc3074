import { type Outside, configFor } from '../support/outside.js';
import type { Limits } from './ledger.js';

/** A call costs a little over a cent. The tight cap fits one beside the first, where three are wanted at once. */
export const TIGHT_USD = 0.04;

/** What a backtest adds to its agents' instructions. The mock model tells a candidate from its control by it. */
export const NEW_INSTRUCTIONS = 'Count everything twice.';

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

/** What the config depends on. */
export interface Setting {
  outside: Outside;
  /** Another address of the mock tools, which a fault can close. */
  doorUrl: string;
  limits: Limits;
}

/** The agent that each gives its tasks to. */
export const DELEGATES: Record<string, string | undefined> = {
  clerk: 'helper',
  line: 'helper',
  thrifty: 'helper',
  waiter: 'runner',
};

/**
 * `look` and `stock` read, `save` is idempotent, and `pay` and `charge` are external and gated. `render` is external
 * and deferred, and `refund` is external and has an allowance in place of a gate.
 */
export function chaosConfig({ outside, doorUrl, limits }: Setting, { hasLook = true } = {}): object {
  const config = configFor(outside);
  const { look, pay } = config.tools;
  Object.assign(config.tools, {
    render: { ...pay, url: `${outside.url}/tool/render`, description: 'Does render', deferred: true },
    refund: { ...pay, url: `${doorUrl}/tool/refund`, description: 'Does refund' },
    stock: { ...look, url: `${outside.url}/tool/stock`, description: 'Does stock' },
  });
  for (const [tool, ms] of Object.entries(limits.retryForMs)) config.tools[tool].retry_for = `${ms / 1000}s`;
  const { refundsPerRun: per_run, refundsPerDay: per_day } = limits;
  config.allowances = { refunds: { tools: { refund: '${arguments.amount}' }, per_run, per_day } };
  // Nothing is sent here: the mock takes a callback URL's path to whichever API is up.
  config.public_url = outside.url;
  config.providers.mock.idle_timeout = '10s';
  config.models.narrow = {
    ...config.models.small,
    id: 'narrow-1',
    context_window: 4000,
    max_output_tokens: 400,
  };
  config.models.other = { ...config.models.small, id: 'other-1' };
  config.secrets = { process: { env: 'MODEL_KEY' }, signing: { env: 'WEBHOOK_SECRET' } };
  for (const tool of Object.values<any>(config.tools)) {
    tool.headers = { 'x-process': '${secret:process}' };
    tool.parameters.properties = { ref: { type: 'string' }, amount: { type: 'number' } };
  }
  config.tools.charge = { type: 'module', path: './charge.mjs' };
  config.tools.build = {
    type: 'wait',
    description: 'Waits for a build',
    parameters: { type: 'object', properties: { build: { type: 'string' } }, required: ['build'] },
    signal: 'build.finished',
    key: '${arguments.build}',
  };
  const hook = { url: `${outside.url}/tool/hook`, secret: 'signing', retry_after: Array(50).fill('2s') };
  config.webhooks = { ends: { ...hook, events: ['run.completed'] } };

  const tools = [...(hasLook ? ['look'] : []), 'save', 'pay', 'charge'];
  const helper = { model: 'small', tools: [...tools, 'shell'], approval: { allow: ['save'] } };
  const clerk = { ...helper, tools: [...helper.tools, 'python'], delegates: ['helper'] };
  const runner = {
    model: 'small',
    tools: [...tools, 'sleep', 'build', 'render', 'refund', 'stock'],
    approval: { allow: ['save', 'render', 'refund'] },
  };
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
    runner,
    waiter: { ...runner, tools: [...runner.tools, 'python'], delegates: ['runner'] },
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
