import { describe, expect, test } from '@jest/globals';
import OpenAI from 'openai';
import type { RequestInit } from 'undici';
import { useOutside } from '../support/hooks.js';
import { type Task, answer, use } from '../support/outside.js';
import { PIXEL } from '../support/pixel.js';
import { countRowsOf } from '../support/rows.js';
import { API_KEY, useService } from '../support/service.js';
import { latch, until } from '../support/until.js';

const outside = useOutside();
const service = useService(outside, ({ config }) => {
  config.models.small.images = true;
  config.agents.private = { ...config.agents.clerk, tenants: ['acme'] };
  config.agents.sleeper = { model: 'small', tools: ['sleep'] };
  config.agents.mindful = { model: 'small', tools: ['remember', 'recall'] };
  config.agents.communal = { ...config.agents.mindful, memory: { scope: 'agent' } };
  config.outbound = { allow: [new URL(outside.url).host] };
});

const client = (options = {}) => new OpenAI({ baseURL: `${service.url}/v1`, apiKey: API_KEY, ...options });
const chat = ({ input }: Task, fields = {}) => ({
  model: 'clerk',
  messages: [{ role: 'user' as const, content: input }],
  ...fields,
});
const runsOf = async (label: string) => (await service.get(`/v1/runs?metadata.case=${label}`)).data;

async function streamed(request: any): Promise<{ chunks: OpenAI.ChatCompletionChunk[]; text: string }> {
  const chunks = [];
  for await (const chunk of client().chat.completions.stream(request)) chunks.push(chunk);
  return { chunks, text: chunks.map(({ choices }) => choices[0]?.delta.content ?? '').join('') };
}

test('the models are the agents that the key’s tenant may run', async () => {
  const names = (await client().models.list()).data.map(({ id }) => id);
  expect(names).toEqual(expect.arrayContaining(['clerk', 'free']));
  expect(names).not.toContain('private');
  expect(await client().models.retrieve('clerk')).toMatchObject({ id: 'clerk', object: 'model' });
  await expect(client().models.retrieve('private')).rejects.toBeInstanceOf(OpenAI.NotFoundError);
});

test('a chat is a run, which sees the front end’s conversation and its instructions', async () => {
  const task = outside.task(answer('unused'), use('look'), answer('Twelve.'));
  const completion = await client().chat.completions.create({
    model: 'clerk',
    temperature: 0.2,
    messages: [
      { role: 'system', content: 'Be brief.' },
      { role: 'user', content: 'Hello' },
      { role: 'assistant', content: '> [Perdure] Waiting for budget.\n\nHello to you' },
      { role: 'user', content: task.input },
    ],
  });
  expect(completion.choices).toMatchObject([{ message: { content: 'Twelve.' }, finish_reason: 'stop' }]);
  const [system, ...rest] = task.requests[0]!.messages;
  expect(system.content).toMatch(/Keep the books.*Be brief/s);
  expect(rest.map(({ content }) => content)).toEqual(['Hello', 'Hello to you', task.input]);
  const { usage } = await service.get(`/v1/runs/${completion.id}`);
  expect(completion.usage).toMatchObject({ prompt_tokens: usage.input_tokens, completion_tokens: 10 });
});

test('a stream tells of an approval, goes on once it is given, and ends with the usage', async () => {
  const task = outside.task({ ...use('pay', { n: 3 }), text: 'Paying now.' }, answer('It is paid.'));
  let text = '';
  const stream = client().chat.completions.stream(chat(task, { stream_options: { include_usage: true } }));
  stream.on('content', (_delta, soFar) => (text = soFar));
  const id = await until('the notice', () => /approvals\/(\w+)/.exec(text)?.[1]);
  expect(outside.hits).toEqual([]);
  await service.decide({ id }, { decision: 'approve' });
  const { choices, usage } = await stream.finalChatCompletion();
  expect(choices[0]!.message.content).toMatch(
    /^Paying now\.\n\n> \[Perdure\] Waiting for approval to call pay \{"n":3\}.*\n\nIt is paid\.$/,
  );
  expect([usage?.completion_tokens, outside.hits.length]).toEqual([10, 1]);
});

test('a stream says until when the run sleeps', async () => {
  const task = outside.task(use('sleep', { seconds: 86_400 }), answer('Awake.'));
  let [text, id] = ['', ''];
  const stream = client().chat.completions.stream(chat(task, { model: 'sleeper' }));
  stream.on('chunk', (chunk) => (id = chunk.id)).on('content', (_delta, soFar) => (text = soFar));
  await until('the notice', () => text);
  expect(text).toContain(
    `Waiting for the end of a sleep, until ${(await service.get(`/v1/runs/${id}`)).waits[0].until}.`,
  );
  await service.post(`/v1/runs/${id}/messages`, { input: 'Wake up' });
  expect(await stream.finalContent()).toMatch(/Awake\.$/);
});

test('without a stream, a run that sleeps past `wait` is an error that says until when', async () => {
  const request = chat(outside.task(use('sleep', { seconds: 86_400 })), { model: 'sleeper', wait: 0 });
  await expect(client().chat.completions.create(request)).rejects.toThrow(
    /409 Waiting for the end of a sleep, until 2/,
  );
});

test('a reply that the provider cuts off and repeats is streamed once', async () => {
  const task = outside.task(({ attempt }) =>
    attempt === 1 ? { text: 'One two ', after: 'end' } : answer('One two three'),
  );
  expect((await streamed(chat(task))).text).toBe('One two three');
  expect(task.requests).toHaveLength(2);
});

test('without a stream, a run that waits is an error that says where, and is not retried', async () => {
  const request = chat(outside.task(use('pay'), answer('ok')), { wait: 0, metadata: { case: 'waits' } });
  const error: any = await client()
    .chat.completions.create(request)
    .catch((thrown) => thrown);
  const runs = await runsOf('waits');
  expect(runs).toMatchObject([{ id: error.headers.get('x-perdure-run-id'), status: 'waiting' }]);
  expect(error).toMatchObject({
    status: 409,
    code: 'run_waiting',
    message: expect.stringContaining(runs[0].pending_approvals[0]),
  });
});

test('a client that hangs up does not lose the run', async () => {
  const held = latch<string>();
  outside.tools.look = () => held.opened;
  const stream = await client().chat.completions.create({
    ...chat(outside.task(use('look'), answer('Done.'))),
    stream: true,
  });
  let id = '';
  for await (const chunk of stream) if ((id = chunk.id)) break;
  await until('the call', () => outside.hits.length);
  held.open('seen');
  expect((await service.reach({ id }, 'completed')).output).toBe('Done.');
  expect(countRowsOf(service, 'unanswered_chats', { id })).toBe(1);
  await service.request('DELETE', `/v1/runs/${id}`);
  expect(countRowsOf(service, 'unanswered_chats', { id })).toBe(0);
});

test('the SDK’s retry after a timeout joins the run, while the same words sent anew start another', async () => {
  const retried = latch<string>();
  outside.tools.pay = () => retried.opened;
  let tries = 0;
  const impatient = client({
    async fetch(url: string, init: RequestInit) {
      if (++tries > 1) return (retried.open('paid'), fetch(url, init));
      const giveUp = new AbortController();
      void until('the call', () => outside.hits.length).then(() => giveUp.abort());
      return fetch(url, { ...init, signal: giveUp.signal });
    },
  });
  const request = chat(outside.task(use('pay'), answer('Paid.')), {
    model: 'free',
    metadata: { case: 'retry' },
  });
  const first = await impatient.chat.completions.create(request);
  expect([tries, outside.hits.length, (await runsOf('retry')).length]).toEqual([2, 1, 1]);
  expect((await client().chat.completions.create(request)).id).not.toBe(first.id);
});

test('a failed run is an error, in a stream too, and the SDK does not answer it with another run', async () => {
  const request = chat(outside.task({ error: { status: 401 } }), { metadata: { case: 'fails' } });
  await expect(client().chat.completions.create(request)).rejects.toMatchObject({
    status: 502,
    type: 'server_error',
  });
  const runs = await runsOf('fails');
  expect(runs).toHaveLength(1);
  await expect(streamed(request)).rejects.toMatchObject({ code: runs[0].error.code });
});

test('a run that fails on the caller’s own limit is no server error', async () => {
  const request = chat(outside.task(use('look')), { budget: { max_turns: 1, on_exceeded: 'fail' } });
  await expect(client().chat.completions.create(request)).rejects.toMatchObject({
    status: 422,
    code: 'budget_exceeded',
  });
});

test('response_format gives JSON that fits, and a stream shows no answer that was sent back', async () => {
  const schema = { type: 'object', properties: { n: { type: 'number' } }, required: ['n'] };
  const task = outside.task(answer('{"n":"x"}'), answer('Here: {"n": 4}'));
  const { text } = await streamed(
    chat(task, { response_format: { type: 'json_schema', json_schema: { name: 'n', schema } } }),
  );
  expect(text).toBe('{"n":4}');
});

test('images reach the model and files the workspace; an address goes through the guard', async () => {
  outside.tools.picture = () => PIXEL;
  const task = outside.task(answer('Seen.'));
  const withImage = (url: string): any => ({
    model: 'clerk',
    messages: [
      {
        role: 'user',
        content: [
          { type: 'text', text: task.input },
          { type: 'image_url', image_url: { url } },
          {
            type: 'file',
            file: { filename: 'a.txt', file_data: `data:text/plain;base64,${btoa('some text')}` },
          },
        ],
      },
    ],
  });
  const { id } = await client().chat.completions.create(withImage(`${outside.url}/tool/picture`));
  expect(JSON.stringify(task.last.messages)).toContain(PIXEL.toString('base64'));
  expect(await service.get(`/v1/runs/${id}/files/a.txt`)).toBe('some text');
  await expect(client().chat.completions.create(withImage(`${service.url}/healthz`))).rejects.toMatchObject({
    status: 400,
    param: 'messages[0].content[1]',
    message: expect.stringContaining('"outbound" does not list'),
  });
});

test.each([
  [{ model: 'clark' }, { status: 404, code: 'model_not_found', message: expect.stringContaining('clerk') }],
  [{ n: 2 }, { status: 400, param: 'n' }],
  [{ tool_choice: 'required' }, { status: 400, message: expect.stringContaining('its own tools') }],
  [
    { messages: [{ role: 'system', content: 'x' }] },
    { status: 400, message: expect.stringContaining('no message from the user') },
  ],
  [
    { messages: [{ role: 'user', content: ' ' }] },
    { status: 400, message: expect.stringContaining('blank') },
  ],
])('%j is refused in OpenAI’s terms', async (fields, error) => {
  await expect(client().chat.completions.create(chat(outside.task(), fields))).rejects.toMatchObject(error);
});

test('a wrong key is refused in OpenAI’s terms', async () => {
  await expect(client({ apiKey: 'wrong' }).models.list()).rejects.toMatchObject({
    status: 401,
    type: 'authentication_error',
  });
});

describe('notes', () => {
  async function resultOf(call: ReturnType<typeof use>, fields: object) {
    const task = outside.task(call, answer('ok'));
    await client().chat.completions.create(chat(task, { model: 'mindful', ...fields }));
    return task.last.results[0];
  }
  const remember = (text: string, fields: object) => resultOf(use('remember', { text }), fields);
  const recall = (query: string, fields: object) => resultOf(use('recall', { query }), fields);

  test.each(['user', 'safety_identifier'])(
    'are recalled only to the end user that %s names',
    async (field) => {
      await remember('The diagnosis is asthma', { [field]: `${field}-1` });
      expect(await recall('diagnosis', { [field]: `${field}-1` })).toContain('asthma');
      expect(await recall('diagnosis', { [field]: `${field}-2` })).toMatch(/^Nothing/);
      expect(await recall('diagnosis', {})).toMatch(/^Nothing/);
      expect((await service.get(`/v1/memory/notes?scope=user:mindful/${field}-1`)).data).toHaveLength(1);
    },
  );

  test('of the agent are recalled only to callers that name no user', async () => {
    await service.post('/v1/memory/notes', { scope: 'agent:mindful', text: 'The locker code is 4411' });
    expect(await recall('locker', { user: '' })).toContain('4411');
    expect(await recall('locker', { user: 'one' })).toMatch(/^Nothing/);
  });

  test('are shared by all users of an agent that asks for the scope "agent"', async () => {
    await remember('Deploys are on Fridays', { model: 'communal', user: 'one' });
    expect(await recall('deploys', { model: 'communal', user: 'two' })).toContain('Fridays');
  });
});
