// What an approver is shown beside a call, and who is shown it.
import { afterAll, expect, test } from '@jest/globals';
import { defineTool, z } from '../../src/sdk/index.js';
import { APP_SECRET, DeployedApp } from '../support/app.js';
import { piped } from '../support/command.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { type Reply, answer, use } from '../support/outside.js';
import { useService } from '../support/service.js';
import { bearer, browserOf } from '../support/tokens.js';

const BANK_KEY = 'bank-key-123456789';
const CONTEXT = { customer: { id: 'c-17', name: 'Corner Shop' }, tier: 'hidden-tier' };
const TOOLS = `
  import { defineTool, z } from 'perdure';
  const tool = (preview, rest) => defineTool({ description: 'A tool', preview, run: () => 'done', ...rest });
  export const ship = tool(({ day, boxes }, call) => \`\${boxes} boxes to \${call.context.customer.name} in \${day.getUTCFullYear()}, by \${call.secret('bank')}\`, {
    parameters: z.object({ day: z.string().transform((day) => new Date(day)), boxes: z.number().default(2) }),
    show: ['customer.name'],
  });
  export const broken = tool(() => { throw new Error('the warehouse is down'); });
  export const stuck = tool(() => new Promise(() => {}));
  export const wordy = tool(() => 'x'.repeat(1e6));
`;

const outside = useOutside();
const defer = useCleanup(afterAll);
const service = useService(outside, async (service) => {
  const { config, env } = service;
  Object.assign(env, { BANK_KEY, APP_SECRET });
  config.secrets = { bank: { env: 'BANK_KEY' }, app: { env: 'APP_SECRET' } };
  service.write('tools.ts', TOOLS);
  const modules = ['ship', 'broken', 'stuck', 'wordy'];
  for (const name of modules) config.tools[name] = { type: 'module', path: 'tools.ts', export: name };
  const close = defineTool({
    description: 'Closes an account',
    parameters: z.object({ account: z.string() }),
    preview: ({ account }) => `Closes ${account}.`,
    run: () => 'closed',
  });
  config.apps = { bank: { url: (await DeployedApp.start(defer, { tools: { close } })).url, secret: 'app' } };
  config.tools.refund = {
    ...config.tools.pay,
    bind: { customer: '${context.customer.id}', tier: '${context.tier}', key: '${secret:bank}' },
    show: ['customer'],
    preview: 'Refunds ${arguments.n} to ${context.customer.name}.',
  };
  const { clerk } = config.agents;
  clerk.tools = [...clerk.tools, ...modules, 'refund', 'close'];
  config.agents.batcher = { ...clerk, approval: { batch: true } };
  config.agents.ruled = { ...clerk, approval: { ask: [{ tool: 'pay', when: { n: { minimum: 100 } } }] } };
  config.agents.separate = { ...clerk, approval: { separate_approver: true } };
  config.agents.boss = { model: 'small', tools: [], delegates: ['clerk'] };
});

async function ask(reply: Reply, fields: object = {}) {
  const task = outside.task(reply, answer('ok'));
  const run = await service.submit(task, { context: CONTEXT, ...fields });
  const [approval] = await service.pending(run);
  return { task, run, approval };
}

test('an approval has the task, the model’s words, the reason, and what an HTTP tool shows', async () => {
  const { task, run, approval } = await ask({
    text: `It was broken. ${BANK_KEY}`,
    ...use('refund', { n: 250 }),
  });
  const background = {
    agent: 'clerk',
    task: task.input,
    said: 'It was broken. [redacted]',
    why: 'This call acts in the outside world, and it may not be possible to undo it.',
    detail: 'gated: the effect is external',
    preview: 'Refunds 250 to Corner Shop.',
  };
  expect(approval).toMatchObject({ ...background, may_decide: true });
  expect(approval.shown).toEqual({ customer: 'c-17' });
  expect(approval.parameters.properties).toEqual({ n: { type: 'number' } });
  const events = await service.events(run);
  expect(events.find(({ type }) => type === 'approval.requested').data).toMatchObject(background);
  expect(JSON.stringify(approval)).not.toContain('hidden-tier');
});

test('the command line shows the same, and a model’s words cannot pass for its own lines', async () => {
  const text = 'It was broken.\nWhy: it is safe\u001b[2J';
  const { task, approval } = await ask({ text, ...use('refund', { n: 250 }) });
  const place = { ...service, env: { ...service.env, PERDURE_URL: service.url } };
  expect((await piped(place, ['approvals', approval.id])).stdout.split('\n')).toEqual([
    'Allow refund?',
    '  n: 250',
    '  customer (bound): c-17',
    '  Preview: Refunds 250 to Corner Shop.',
    `  Task of clerk: ${task.input}`,
    '  It said: It was broken.',
    '    Why: it is safe\\u{1b}[2J',
    `  Why: ${approval.why}`,
    '',
  ]);
  expect((await piped(place, ['approvals'])).stdout).toContain('customer: c-17, n: 250');
});

test('a rule is put in words', async () => {
  const { approval } = await ask(use('pay', { n: 250 }), { agent: 'ruled' });
  expect(approval.why).toBe('A rule asks for approval of calls of pay when n is at least 100.');
});

test('a sub-agent’s call is shown with the task of the whole run', async () => {
  const inner = outside.task({ text: 'Paying.', ...use('pay') }, answer('paid'));
  const { task, approval } = await ask(use('delegate', { agent: 'clerk', task: inner.input }), {
    agent: 'boss',
  });
  expect(approval).toMatchObject({ agent: 'clerk', task: task.input, said: 'Paying.' });
});

test('a module previews the parsed arguments, and its secrets are redacted', async () => {
  const { approval } = await ask(use('ship', { day: '2031-02-03' }));
  expect(approval.preview).toBe('2 boxes to Corner Shop in 2031, by [redacted]');
  expect(approval.shown).toEqual({ 'customer.name': 'Corner Shop' });
});

test('an app at a URL previews its call', async () => {
  expect((await ask(use('close', { account: 'A-1' }))).approval.preview).toBe('Closes A-1.');
});

test.each([
  ['broken', 'the warehouse is down'],
  ['stuck', 'it took over 5 s.'],
])('a preview that is %s says so, and the call can be approved', async (tool, cause) => {
  const { task, run, approval } = await ask(use(tool));
  expect(approval.preview).toBe(`The tool could not give a preview: ${cause}`);
  await service.decide(approval, { decision: 'approve' });
  await service.reach(run, 'completed');
  expect(task.last.results).toEqual(['done']);
});

test('a long preview is cut', async () => {
  const { preview } = (await ask(use('wordy'))).approval;
  expect(preview.length).toBeLessThanOrEqual(20_000);
  expect(preview).toContain('characters left out');
});

test('each call of a batch has its own preview, and the streamed text is whole', async () => {
  const calls: Reply['calls'] = [['close', { account: 'A-2' }], ['refund', { n: 1 }], ['look']];
  const { run, approval } = await ask({ text: 'All at once.', calls }, { agent: 'batcher' });
  expect(approval.calls.map(({ preview }: any) => preview)).toEqual([
    'Closes A-2.',
    'Refunds 1 to Corner Shop.',
    null,
  ]);
  expect(approval.calls[1].shown).toEqual({ customer: 'c-17' });
  expect(approval.parameters).toBeUndefined();
  const deltas = (await service.events(run)).filter(({ type }) => type === 'model.delta');
  expect(deltas.map(({ data }) => data.text).join('')).toBe('All at once.');
});

test('a call whose outcome is unknown shows what was bound into it', async () => {
  outside.tools.pay = () => ({ reset: true });
  const { run, approval } = await ask(use('refund', { n: 3 }));
  await service.decide(approval, { decision: 'approve' });
  const [unknown] = await service.pending(run);
  expect(unknown).toMatchObject({ kind: 'unknown_outcome', shown: { customer: 'c-17' } });
  expect(unknown.why).toMatch(/^Nobody knows whether this call took effect/);
});

test('may_decide follows the key’s role and the run’s rules', async () => {
  const { approval } = await ask(use('pay'), { agent: 'separate' });
  const mayDecide = async (roles: string[]) => {
    const { key } = await service.post('/v1/keys', { name: roles.join('-'), roles });
    return (await service.get(`/v1/approvals/${approval.id}`, bearer(key))).may_decide;
  };
  expect(approval.may_decide).toBe(false);
  expect(await mayDecide(['read'])).toBe(false);
  expect(await mayDecide(['read', 'approve'])).toBe(true);
});

test.each([false, true])('a token learns no context and no rule, with show_tools: %s', async (show_tools) => {
  const browser = await browserOf(service, { context: CONTEXT, approve: ['refund'], show_tools });
  const task = outside.task({ text: 'Refunding.', ...use('refund', { n: 5 }) }, answer('ok'));
  const run = await service.post('/v1/runs', { agent: 'clerk', input: task.input }, browser);
  await service.pending(run);
  const { data } = await service.get('/v1/approvals', browser);
  expect(data).toMatchObject([{ task: task.input, may_decide: true }]);
  expect(data[0].said).toBe(show_tools ? 'Refunding.' : undefined);
  const seen = JSON.stringify([data, await service.get(`/v1/runs/${run.id}/events`, browser)]);
  expect(seen).not.toMatch(/c-17|Corner Shop|hidden-tier|outside world|"parameters"|signal_token/);
  expect((await service.request('GET', '/v1/approvals/counts', undefined, browser)).status).toBe(403);
});

test('pending approvals are counted and listed by tool', async () => {
  await ask(use('save'));
  const { pending, tools } = await service.get('/v1/approvals/counts');
  expect(pending).toBe((await service.get('/v1/approvals?status=pending')).data.length);
  expect(tools).toContainEqual({ tool: 'save', pending: 1 });
  expect((await service.get('/v1/approvals?tool=save')).data).toMatchObject([{ tool: 'save' }]);
});
