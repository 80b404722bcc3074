import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import { useOutside } from '../support/hooks.js';
import { answer, use } from '../support/outside.js';
import { useService } from '../support/service.js';

const outside = useOutside();
const service = useService(outside, (service) => {
  service.write(
    'hooks.ts',
    `import { defineMiddleware } from 'perdure';
     const tag = (name: string) => defineMiddleware({ afterTool: ({ arguments: args }, { text }) => (args.n === 7 ? { text: text + ' ' + name } : undefined) });
     export default [tag('outer'), tag('inner'), defineMiddleware({
       beforeTool(request) {
         if (request.arguments.n === 13) throw new Error('unlucky');
         request.arguments.n = 999;
       },
       afterTool(_request, { text }) { if (text.includes('classified')) throw new Error('not for the model'); },
       beforeModel({ context }) { if (context.blocked) throw new Error('this customer is blocked'); },
       afterModel(_request, { text }) {
         if (text.includes('rude')) throw new Error('bad manners');
         return { text: text.replace('colour', 'color') };
       },
     })];`,
  );
  Object.assign(service.config, { middleware: ['./hooks.ts'], cache: { look: '1h', glance: '1ms' } });
  service.config.tools.glance = service.config.tools.look;
  service.config.agents.free.tools = ['look', 'glance', 'pay'];
});

const FREE = { agent: 'free' };

test('tool hooks run in order, deny by throwing, and cannot change what is sent', async () => {
  outside.tools.pay = ({ args }) => (args.n === 1 ? 'classified' : 'paid');
  const task = outside.task(
    {
      calls: [
        ['pay', { n: 7 }],
        ['pay', { n: 13 }],
        ['pay', { n: 1 }],
      ],
    },
    answer('ok'),
  );
  const run = await service.complete(task, FREE);
  expect(outside.hits.map(({ args }) => args.n).sort()).toEqual([1, 7]);
  expect(task.last.results).toEqual([
    'paid inner outer',
    'Error: Not run: unlucky',
    expect.stringMatching(/call succeeded, but its result was withheld: not for the model/),
  ]);
  expect((await service.get(`/v1/audit?run_id=${run.id}&source=middleware`)).data).toHaveLength(2);
  // It has happened, so a tool graph must move on and a replay must not think otherwise.
  expect((await service.steps(run))[3].status).toBe('completed');
  expect(JSON.stringify([await service.steps(run), await service.events(run)])).not.toContain('classified');
});

test('a model hook can rewrite a reply, or deny: for nothing before the call, and unseen but charged after it', async () => {
  expect((await service.complete(outside.task(answer('a colour')))).output).toBe('a color');

  const unasked = outside.task(answer('ok'));
  const blocked = await service.reach(
    await service.submit(unasked, { context: { blocked: true } }),
    'failed',
  );
  expect([blocked.error, blocked.usage.cost_usd, unasked.requests]).toEqual([
    { code: 'denied_by_middleware', message: 'this customer is blocked' },
    0,
    [],
  ]);

  const task = outside.task({ text: 'something rude', ...use('pay') });
  const run = await service.reach(await service.submit(task, FREE), 'failed');
  expect(run.usage.cost_usd).toBeCloseTo(task.billedUsd, 9);
  expect([
    JSON.stringify([await service.steps(run), await service.events(run)]).includes('rude'),
    outside.hits,
  ]).toEqual([false, []]);
});

test('the cache answers the same read within its lifetime, but not another’s, and not an error', async () => {
  outside.tools.look = ({ args }) => (args.n === 4 ? { status: 404 } : `hit ${outside.hits.length}`);
  const lookAs = async (call: any, fields = {}, headers = {}) => {
    const task = outside.task(call, answer('ok'));
    await service.post('/v1/runs?wait=60', { ...FREE, input: task.input, ...fields }, headers);
    await sleep(5);
    return task.last.results[0];
  };
  const otherTenant = {
    authorization: `Bearer ${(await service.post('/v1/keys', { tenant: 'other', roles: ['submit'] })).key}`,
  };
  const seen = [
    await lookAs(use('look')),
    await lookAs(use('look')),
    await lookAs(use('look', { n: 1 })),
    await lookAs(use('look'), { context: { a: 1 } }),
    await lookAs(use('look'), {}, otherTenant),
  ];
  expect([...seen, await lookAs(use('glance')), await lookAs(use('glance'))]).toEqual(
    [1, 1, 2, 3, 4, 5, 6].map((n) => `hit ${n}`),
  );
  for (const _ of [1, 2]) await lookAs(use('look', { n: 4 }));
  expect(outside.hits).toHaveLength(8);
});
