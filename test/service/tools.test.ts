import { describe, expect, test } from '@jest/globals';
import { closedPort } from '../support/closed-port.js';
import { useOutside } from '../support/hooks.js';
import { answer, use } from '../support/outside.js';
import { assertPortableSchema } from '../support/portable-schema.js';
import { useService } from '../support/service.js';
import { latch, never } from '../support/until.js';

const SECRET = 'quince/jelly+42';

const GIVES_UP = { retry_for: '1s', on_unavailable: 'tell_model' };

const outside = useOutside();
const service = useService(outside, async (service) => {
  const { config } = service;
  service.env.BILLING = `${SECRET}\n`;
  config.secrets = { billing: { env: 'BILLING' } };
  service.write(
    'tools/mine.ts',
    `import { OutcomeUnknown, ToolError, defineTool, z } from 'perdure';
     interface Sum { total: number }
     export default defineTool({
       description: 'Add', effect: 'read',
       parameters: z.object({ a: z.number(), b: z.number().default(10) }),
       run: ({ a, b }, { context, secret }): Sum & object => ({ total: a + b, who: context.who, token: secret('billing') }),
     });
     export const moody = defineTool({
       description: 'Fails', parameters: z.object({ how: z.string() }),
       run({ how }) {
         void Promise.reject(new Error('left lying around'));
         throw how === 'unsure' ? new OutcomeUnknown('no receipt came') : new ToolError('no such customer');
       },
     });
     export const deaf = defineTool({
       description: 'Ignores its signal', parameters: z.object({}), timeout: '50ms',
       run: async () => (await fetch('${outside.url}/tool/deaf', { method: 'POST', body: '{}' })).text(),
     });`,
  );
  service.write(
    'tools/old.cjs',
    `module.exports = { description: 'Old', effect: 'read', run: () => new Map([['count', 7n]]) };`,
  );
  Object.assign(config.tools, {
    add: { type: 'module', path: './tools/mine.ts' },
    moody: { type: 'module', path: './tools/mine.ts', export: 'moody' },
    deaf: { type: 'module', path: './tools/mine.ts', export: 'deaf' },
    old: { type: 'module', path: './tools/old.cjs' },
    slow: { ...config.tools.pay, timeout: '200ms' },
    absent: { ...config.tools.pay, url: `http://127.0.0.1:${await closedPort()}/`, ...GIVES_UP },
    save: { ...config.tools.save, ...GIVES_UP },
    account: {
      ...config.tools.look,
      url: `${outside.url}/tool/account/\${context.user.id}?q=1`,
      headers: { Authorization: 'Bearer ${secret:billing}', 'X-User': '${context.user.id}' },
      parameters: {
        type: 'object',
        properties: { n: {}, plan: {} },
        required: ['plan'],
        additionalProperties: false,
      },
      bind: { plan: '${context.plan}', note: 'for ${context.user.id}' },
    },
  });
  config.agents.free.tools = ['*'];
});

const context = { who: 'me', user: { id: 'u1' }, plan: 3 };
const submit = (task: any, fields = {}) => service.submit(task, { agent: 'free', context, ...fields });

async function resultOf(call: any, fields = {}): Promise<string> {
  const task = outside.task(call, answer('ok'));
  await service.reach(await submit(task, fields), 'completed');
  return task.last.results[0]!;
}

test('the built-in tools reach the model with schemas that every provider takes', async () => {
  const task = outside.task(answer('ok'));
  await service.reach(await submit(task), 'completed');
  const offered = task.last.body.tools.map((tool: any) => tool.function);
  for (const name of ['shell', 'search_files', 'thread_state', 'web_fetch', 'ask_human'])
    assertPortableSchema(offered.find((tool: any) => tool.name === name).parameters);
});

describe('an HTTP tool', () => {
  test('gets its secret and the context, each escaped for its place, and the model gets neither', async () => {
    const id = 'a/../b?x=é\r\nEvil: ${secret:billing}';
    outside.tools.account = ({ headers }) => `you sent ${headers.authorization}`;
    const task = outside.task(use('account', { n: 1, plan: 'gold' }), answer('ok'));
    const run = await service.reach(await submit(task, { context: { user: { id }, plan: 3 } }), 'completed');

    expect(outside.hits).toMatchObject([
      {
        url: `/tool/account/${encodeURIComponent(id)}?q=1`,
        headers: {
          authorization: `Bearer ${SECRET}`,
          'x-user': 'a/../b?x=%C3%A9%0D%0AEvil: ${secret:billing}',
        },
        args: { n: 1, plan: 3, note: `for ${id}` },
      },
    ]);
    const offered = task.last.body.tools.find((tool: any) => tool.function.name === 'account').function
      .parameters;
    expect([offered.properties, offered.required]).toEqual([{ n: {} }, []]);
    expect(task.last.results).toEqual(['you sent Bearer [redacted]']);
    expect(
      JSON.stringify([task.requests, await service.steps(run), await service.events(run), run]),
    ).not.toMatch(/quince|Evil/);
  });

  test('is not sent to a parent path, and a run that lacks its context is refused at once', async () => {
    expect(await resultOf(use('account'), { context: { ...context, user: { id: '..' } } })).toMatch(
      /cannot stand in a URL/,
    );
    expect(outside.hits).toEqual([]);
    const { json } = await service.request('POST', '/v1/runs', {
      agent: 'free',
      input: 'x',
      context: { plan: 1 },
    });
    expect(json).toMatchObject({
      status: 422,
      errors: [{ field: 'context.user.id', message: 'required by the tool "account"' }],
    });
  });

  test.each<[string, string, any, RegExp, number]>([
    ['a 4xx', 'pay', { status: 402, body: 'no funds' }, /^Error: HTTP 402: no funds$/, 1],
    ['a redirect', 'pay', { status: 307, headers: { location: '/tool/elsewhere' } }, /not followed/, 1],
    ['a refused connection', 'absent', '', /nothing was sent/, 0],
    [
      'a 5xx each time it is safely repeated',
      'save',
      { status: 500, body: 'down' },
      /HTTP 500: down\n.*may or may not/,
      3,
    ],
    [
      'a reply that declares its charset',
      'look',
      {
        status: 200,
        headers: { 'content-type': 'text/csv; charset=windows-1252' },
        body: Buffer.from([0x80, 0x35]),
      },
      /^€5$/,
      1,
    ],
    [
      'a read that is not UTF-8',
      'look',
      Buffer.from([0x61, 0xff, 0x62]),
      /^Error: The reply is not valid UTF-8/,
      1,
    ],
    [
      'a receipt that is not UTF-8',
      'pay',
      Buffer.from([0x61, 0xff, 0x62]),
      /^a\uFFFDb\n\[The reply is not valid UTF-8/,
      1,
    ],
    [
      'more than 16 MiB',
      'look',
      Buffer.alloc(17 * 1024 * 1024, 'x'),
      /past the limit of 16 MiB\.\]\n\[read_result has/,
      1,
    ],
  ])('that meets %s gives the model a result that says so', async (_name, tool, response, result, sends) => {
    outside.tools[tool] = () => response;
    expect(await resultOf(use(tool))).toMatch(result);
    expect(outside.hits).toHaveLength(sends);
  });

  test('that is safe to repeat rides out a blip', async () => {
    outside.tools.look = () => (outside.hits.length === 1 ? { status: 503 } : 'there');
    expect(await resultOf(use('look'))).toBe('there');
  });

  test('owns up to an attempt that may have worked, though the later ones clearly did not', async () => {
    outside.tools.save = () => (outside.hits.length === 1 ? { reset: true } : { status: 429 });
    expect(await resultOf(use('save'))).toMatch(/HTTP 429.*may or may not/s);
    expect(await resultOf(use('save'))).not.toMatch(/may or may not/);
  });

  test('that is external and times out waits for a person', async () => {
    outside.tools.pay = never;
    const run = await submit(outside.task(use('slow')));
    expect(await service.pending(run)).toMatchObject([
      { kind: 'unknown_outcome', detail: 'The call timed out after 0.2 s.' },
    ]);
  });
});

describe('a user’s own tool', () => {
  test('in TypeScript gets parsed arguments, the context and its secrets', async () => {
    expect(JSON.parse(await resultOf(use('add', { a: 1 })))).toEqual({
      total: 11,
      who: 'me',
      token: '[redacted]',
    });
    expect(await resultOf(use('add', { a: 'one' }))).toMatch(/a: .*expected number/);
  });

  test('in CommonJS loads too, needs no parameters, and may return a Map or a BigInt', async () => {
    expect(await resultOf(use('old'))).toBe('{"count":7}');
  });

  test('that throws gives an error result, unless it says that it is unsure', async () => {
    expect(await resultOf(use('moody', { how: 'sure' }))).toBe('Error: no such customer');
    const run = await submit(outside.task(use('moody', { how: 'unsure' })));
    expect(await service.pending(run)).toMatchObject([
      { kind: 'unknown_outcome', detail: 'no receipt came' },
    ]);
  });

  test('that finishes after its timeout settles the question itself', async () => {
    const finished = latch<string>();
    outside.tools.deaf = () => finished.opened;
    const task = outside.task(use('deaf'), answer('ok'));
    const run = await submit(task);
    await service.pending(run);
    finished.open('done after all');
    await service.reach(run, 'completed');
    expect([task.last.results, outside.hits.length]).toEqual([['done after all'], 1]);
  });
});
