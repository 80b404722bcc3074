import { useOutside } from './hooks.js';
import { use } from './outside.js';
import { useService } from './service.js';

const onlyForDefault = (agents: Record<string, object>) =>
  Object.fromEntries(
    Object.entries(agents).map(([name, agent]) => [name, { model: 'small', tenants: ['default'], ...agent }]),
  );

/** A service on which a test makes agents of any strategy through the API. */
export function useDirected() {
  const outside = useOutside();
  const service = useService(outside, (service) => {
    const tools = ['look', 'pay', 'shell', 'python', 'write_file', 'read_file'];
    Object.assign(service.config.agents, {
      base: { model: 'small', tools, approval: { allow: ['pay'] } },
      coder: {
        model: 'small',
        description: 'Writes code',
        instructions: 'CODER',
        tools: ['write_file', 'look'],
      },
      critic: { model: 'small', description: 'Finds faults', instructions: 'CRITIC' },
      private: { model: 'small', tenants: ['default'], tools: ['pay'], mode: 'plan' },
      ...onlyForDefault({
        payer: { tools: ['look', 'pay'], approval: { policy: 'auto' } },
        chief: { tools: ['look', 'pay'], approval: { policy: 'auto' }, delegates: ['chief'] },
        guarded: {
          strategy: 'pipeline',
          tools: ['pay'],
          approval: { policy: 'auto' },
          options: {
            steps: [
              { id: 'gate', approve: 'Pay?' },
              { id: 'pay', tool: 'pay' },
            ],
          },
        },
        mute: { strategy: 'single', tools: ['pay'] },
        skilled: {
          tools: ['look', 'load_skill', 'remember'],
          skills: { preload: ['data-analysis'], tools: ['shell', 'read_file'] },
        },
      }),
    });
    service.config.strategies = { odd: './odd.js' };
    service.write(
      'odd.js',
      `export default { async run({ input, tool }) {
      if (input === 'twice') await Promise.all([tool('k', 'look', {}), tool('k', 'look', {})]);
      if (input === 'sleep') await new Promise(() => {});
      if (input === 'forget') return void tool('k', 'look', {});
      throw new Error('a slip');
    } };`,
    );
  });

  let made = 0;
  const newName = () => `made-${++made}`;
  async function make(strategy: string, options: object, more: object = {}): Promise<string> {
    return (await service.post('/v1/agents', { name: newName(), base: 'base', strategy, options, ...more }))
      .name;
  }
  const start = (agent: string, input = 'go', more = {}) =>
    service.post('/v1/runs', { agent, input, ...more });
  const pipeline = (steps: object[], more = {}) =>
    make('pipeline', { steps, ...more }, { delegates: ['coder', 'critic'] });
  const planOf = async (run: any) => (await service.get(`/v1/runs/${run.id}/plan`)).plan;
  const write = (path: string, content: string) => use('write_file', { path, content });
  const sent = () => outside.hits.map(({ tool, args }) => `${tool} ${args.n}`);

  return { outside, service, newName, make, start, pipeline, planOf, write, sent };
}
