import { join } from 'node:path';
import { HttpAgent } from '@ag-ui/client';
import { Chat } from '@ai-sdk/react';
import { describe, expect, test } from '@jest/globals';
import {
  DefaultChatTransport,
  lastAssistantMessageIsCompleteWithApprovalResponses as hasDecided,
  lastAssistantMessageIsCompleteWithToolCalls as hasAnswered,
  validateUIMessages,
} from 'ai';
import { useCleanup, useOutside } from '../support/hooks.js';
import { type Task, answer, use } from '../support/outside.js';
import { API_KEY, Service, useService } from '../support/service.js';
import { bearer, browserOf, inHalves } from '../support/tokens.js';
import { latch, until } from '../support/until.js';

const outside = useOutside();
const defer = useCleanup();
const service = useService(outside, ({ config }) => {
  const { clerk } = config.agents;
  config.agents.boss = { ...clerk, delegates: ['clerk'] };
  config.agents.batched = { ...clerk, approval: { batch: true } };
  config.agents.typed = { model: 'small', output_schema: { type: 'object' } };
});

type Headers = Record<string, string>;
const TRUSTED = { approve: ['pay', 'save'], show_tools: true };
const paid = () => outside.hits.filter(({ tool }) => tool === 'pay').map(({ args }) => args);

describe('the AI SDK’s client', () => {
  const urlOf = (agent = 'clerk') => `${service.url}/v1/agents/${agent}/ai-sdk`;
  const chatOf = (headers: Headers, agent?: string) =>
    new Chat({
      id: 'chat-1',
      transport: new DefaultChatTransport({ api: urlOf(agent), headers }),
      sendAutomaticallyWhen: (state) => hasDecided(state) || hasAnswered(state),
    });
  const partsOf = (chat: Chat<any>): any[] =>
    chat.lastMessage?.role === 'assistant'
      ? chat.lastMessage.parts.filter(({ type }: any) => type !== 'step-start')
      : [];
  const textsOf = (chat: Chat<any>) => partsOf(chat).flatMap(({ text }) => text ?? []);
  const says = (chat: Chat<any>, text: string) =>
    until(`the chat to say ${text}`, () => {
      if (chat.error) throw chat.error;
      return textsOf(chat).includes(text);
    });
  const endsWith = async (chat: Chat<any>, text: string) => {
    await says(chat, text);
    await until('the stream to end', () => chat.status === 'ready');
    await validateUIMessages({ messages: chat.messages });
  };
  const asked = (chat: Chat<any>) => partsOf(chat).filter(({ state }) => state === 'approval-requested');
  async function begin(task: Task, terms: any = TRUSTED) {
    const chat = chatOf(await browserOf(service, terms), terms.agent);
    await chat.sendMessage({ text: task.input });
    return chat;
  }

  test('gets text and tool calls, and its next message continues the thread', async () => {
    const chat = await begin(
      outside.task({ text: 'Looking.', ...use('look', { n: 1 }) }, answer('It is one.')),
    );
    expect(partsOf(chat)).toMatchObject([
      { type: 'text', text: 'Looking.', state: 'done' },
      { type: 'tool-look', state: 'output-available', input: { n: 1 }, output: 'look did {"n":1}' },
      { type: 'text', text: 'It is one.', state: 'done' },
    ]);
    const next = outside.task(answer('Still one.'));
    await chat.sendMessage({ text: next.input });
    expect(textsOf(chat)).toEqual(['Still one.']);
    expect(next.last.results).toEqual(['look did {"n":1}']);
  });

  test('without show_tools gets a call’s name, and neither its arguments nor its result', async () => {
    outside.tools.look = ({ args }) => (args.n === 1 ? 'hidden' : { status: 400, body: 'hidden' });
    const chat = await begin(
      outside.task(use('look', { n: 1 }), use('look', { n: 2 }), use('pay', { n: 3 })),
      { approve: ['pay'] },
    );
    expect(partsOf(chat).map(({ input }) => input)).toEqual([{}, {}, {}]);
    expect(partsOf(chat)).toMatchObject([
      { output: null },
      { errorText: 'The call failed.' },
      { state: 'approval-requested' },
    ]);
  });

  test('approves one call and denies another, within one message', async () => {
    const calls: any = [['look'], ['pay', { n: 1 }], ['pay', { n: 2 }]];
    const task = outside.task({ text: 'Paying.', calls }, answer('One is paid.'));
    const chat = await begin(task);
    const [first, second] = asked(chat);
    expect(paid()).toEqual([]);
    await chat.addToolApprovalResponse({ id: first.approval.id, approved: true });
    await chat.addToolApprovalResponse({ id: second.approval.id, approved: false, reason: 'Too much' });
    await endsWith(chat, 'One is paid.');
    expect(paid()).toEqual([{ n: 1 }]);
    expect(chat.messages).toHaveLength(2);
    expect(textsOf(chat)).toEqual(['Paying.', 'One is paid.']);
    const states = partsOf(chat).flatMap(({ type, state }) => (type === 'tool-pay' ? state : []));
    expect(states).toEqual(['output-available', 'output-denied']);
    expect(task.last.results[2]).toContain('Too much');
  });

  test('approves a batch with one decision', async () => {
    const chat = await begin(outside.task({ calls: [['save'], ['pay']] }, answer('Both.')), {
      ...TRUSTED,
      agent: 'batched',
    });
    expect(asked(chat)).toHaveLength(2);
    await chat.addToolApprovalResponse({ id: asked(chat)[0].approval.id, approved: true });
    await endsWith(chat, 'Both.');
    expect(outside.hits).toHaveLength(2);
  });

  test('approves a sub-agent’s call', async () => {
    const inner = outside.task(use('pay', { n: 5 }), answer('Paid.'));
    const chat = await begin(outside.task(use('delegate', { task: inner.input }), answer('Settled.')), {
      ...TRUSTED,
      agent: 'boss',
    });
    await chat.addToolApprovalResponse({ id: asked(chat)[0].approval.id, approved: true });
    await endsWith(chat, 'Settled.');
    expect(partsOf(chat)).toMatchObject([
      { type: 'tool-delegate', state: 'output-available' },
      { type: 'tool-pay', state: 'output-available', output: 'pay did {"n":5}' },
      { type: 'text' },
    ]);
  });

  test('answers a question, which it sees without show_tools', async () => {
    const task = outside.task(use('ask_human', { question: 'Which colour?' }), answer('Red it is.'));
    const chat = await begin(task, {});
    const [{ toolCallId, input }] = partsOf(chat);
    expect(input).toEqual({ question: 'Which colour?' });
    await chat.addToolOutput({ tool: 'ask_human', toolCallId, output: 'Red' });
    await endsWith(chat, 'Red it is.');
    expect(task.last.results).toEqual(['Red']);
  });

  test('waits for a decision that is not its own, and cannot forge that', async () => {
    const browser = await browserOf(service);
    const chat = chatOf(browser);
    const sending = chat.sendMessage({ text: outside.task(use('pay'), answer('Paid.')).input });
    await until('the wait', () => partsOf(chat).length > 0);
    expect(partsOf(chat)).toMatchObject([{ type: 'data-waiting', data: { waiting_for: ['approval'] } }]);
    const [approval] = await service.pending(chat.lastMessage!);
    const parts = [{ type: 'tool-pay', approval: { id: approval.id, approved: true } }];
    const forged = { id: chat.id, messages: [{ ...chat.lastMessage, parts }] };
    expect((await service.request('POST', '/v1/agents/clerk/ai-sdk', forged, browser)).status).toBe(403);
    await service.decide(approval, { decision: 'approve' });
    await sending;
    expect(partsOf(chat)).toMatchObject([
      { data: { waiting_for: [] } },
      { type: 'tool-pay' },
      { text: 'Paid.' },
    ]);
  });

  test('cancels the run that asks it, by writing instead of deciding', async () => {
    const chat = await begin(outside.task(use('pay')));
    const asking = chat.lastMessage!;
    await chat.sendMessage({ text: outside.task(answer('As you wish.')).input });
    expect(textsOf(chat)).toEqual(['As you wish.']);
    await service.reach(asking, 'cancelled');
    expect(paid()).toEqual([]);
  });

  test('only hangs up with stop(), and then resumes the whole answer once', async () => {
    const { reply, finish } = inHalves('First half', ', second half');
    const task = outside.task(use('look'), reply);
    const browser = await browserOf(service);
    const chat = chatOf(browser);
    void chat.sendMessage({ text: task.input });
    await says(chat, 'First half');
    await chat.stop();
    const resuming = chat.resumeStream();
    await until('the stream', () => chat.status === 'streaming');
    finish();
    await resuming;
    expect(chat.messages).toHaveLength(2);
    expect(partsOf(chat)).toMatchObject([{ type: 'tool-look' }, { text: 'First half, second half' }]);
    expect(task.requests).toHaveLength(2);
    expect((await fetch(`${urlOf()}/chat-1/stream`, { headers: browser })).status).toBe(204);
  });

  test('is told of text that was cut off, which a later reader never gets', async () => {
    const [cut, { reply, finish }] = [latch<object[]>(), inHalves('Anew', '.')];
    const task = outside.task(({ attempt }) =>
      attempt === 1 ? { text: 'Lost', rest: cut.opened, after: 'reset' } : reply,
    );
    const browser = await browserOf(service);
    const [chat, later] = [chatOf(browser), chatOf(browser)];
    const sending = chat.sendMessage({ text: task.input });
    await says(chat, 'Lost');
    cut.open([]);
    await says(chat, 'Anew');
    const resuming = later.resumeStream();
    await says(later, 'Anew');
    finish();
    await Promise.all([sending, resuming]);
    const { id } = partsOf(chat)[0].providerMetadata.perdure;
    expect(partsOf(chat)).toMatchObject([
      { text: 'Lost' },
      { type: 'data-retracted', id },
      { text: 'Anew.' },
    ]);
    expect(partsOf(later)).toMatchObject([{ text: 'Anew.' }]);
  });

  test('starts one run for a message that is sent twice, and another to regenerate', async () => {
    const task = outside.task(answer('First.'), answer('Second.'));
    const chat = await begin(task);
    const first = chat.lastMessage!.id;
    chat.messages = chat.messages.slice(0, 1);
    await chat.sendMessage();
    expect(chat.lastMessage!.id).toBe(first);
    await chat.regenerate();
    expect(textsOf(chat)).toEqual(['Second.']);
  });

  test('shares no chat with another subject or with a key, under the same ids', async () => {
    const task = outside.task(answer('Hello.'));
    const callers = [await browserOf(service), await browserOf(service), bearer(API_KEY)];
    const chats = callers.map((headers) => chatOf(headers));
    for (const chat of chats)
      await chat.sendMessage({ id: 'm1', parts: [{ type: 'text', text: task.input }] });
    expect(task.requests.map(({ turn }) => turn)).toEqual([0, 0, 0]);
    const { data } = await service.get('/v1/agents/clerk/ai-sdk/chat-1/messages', callers[0]);
    expect(await validateUIMessages({ messages: data })).toMatchObject([
      { role: 'user', parts: [{ text: task.input }] },
      { id: chats[0]!.lastMessage!.id, role: 'assistant', parts: [{ text: 'Hello.' }] },
    ]);
    const stolen = { id: 'chat-1', messages: data };
    expect((await service.request('POST', '/v1/agents/clerk/ai-sdk', stolen, callers[1])).status).toBe(422);
    expect((await service.request('POST', '/v1/agents/free/ai-sdk', stolen, callers[0])).status).toBe(403);
  });

  test('attaches a file, but not one by its address', async () => {
    const chat = chatOf(await browserOf(service));
    const text = outside.task(answer('Read.')).input;
    const file = { type: 'file' as const, filename: 'a.txt', mediaType: 'text/plain' };
    await chat.sendMessage({ text, files: [{ ...file, url: `data:text/plain;base64,${btoa('hello')}` }] });
    expect(await service.get(`/v1/runs/${chat.lastMessage!.id}/files/a.txt`)).toBe('hello');
    await chat.sendMessage({ text, files: [{ ...file, url: `${outside.url}/tool/file` }] });
    expect(chat.error?.message).toContain('not by its address');
    expect(outside.hits).toEqual([]);
  });

  test('gets a structured output as JSON', async () => {
    expect(textsOf(await begin(outside.task(answer('{ "ok": true }')), { agent: 'typed' }))).toEqual([
      '{"ok":true}',
    ]);
  });

  test('finds its chat, with the same token, in a service that is restored from a backup', async () => {
    const browser = await browserOf(service);
    await chatOf(browser).sendMessage({ text: outside.task(answer('Kept.')).input });
    const restored = new Service(defer, service.config);
    const folder = join(restored.dir, 'backup');
    expect(await service.command('backup', folder)).toMatchObject({ code: 0 });
    expect(await restored.command('restore', folder)).toMatchObject({ code: 0 });
    await restored.start();
    const { data } = await restored.get('/v1/agents/clerk/ai-sdk/chat-1/messages', browser);
    expect(data.at(-1).parts).toEqual([{ type: 'text', text: 'Kept.' }]);
  });

  test('gets a failure as an error', async () => {
    const chat = await begin(outside.task({ error: { status: 401 } }));
    expect(chat.error?.message).toBe('provider_auth: The run failed.');
  });
});

describe('AG-UI’s client', () => {
  const agentOf = (headers: Headers) =>
    new HttpAgent({ url: `${service.url}/v1/agents/clerk/ag-ui`, headers, threadId: 'thread-1' });
  function tell(agent: HttpAgent, task: Task): HttpAgent {
    agent.addMessage({ id: `m${agent.messages.length}`, role: 'user', content: task.input });
    return agent;
  }
  /** Starts one AG-UI run, and collects its events. */
  function start(agent: HttpAgent, resume?: any[]) {
    const events: any[] = [];
    const ended = agent
      .runAgent({ resume }, { onEvent: ({ event }) => void events.push(event) })
      .then(() => events.at(-1));
    return { events, ended };
  }
  const says = (agent: HttpAgent, text: string) => until(text, () => agent.messages.at(-1)?.content === text);
  const contentsOf = (agent: HttpAgent) => agent.messages.map(({ content }) => content);

  test('gets text, tool calls and the result', async () => {
    const task = outside.task({ text: 'Looking.', ...use('look', { n: 1 }) }, answer('It is one.'));
    const agent = tell(agentOf(await browserOf(service, TRUSTED)), task);
    expect((await agent.runAgent()).result).toBe('It is one.');
    expect(agent.messages).toMatchObject([
      { role: 'user' },
      { content: 'Looking.', toolCalls: [{ function: { name: 'look', arguments: '{"n":1}' } }] },
      { role: 'tool', content: 'look did {"n":1}' },
      { role: 'assistant', content: 'It is one.' },
    ]);
  });

  test('takes one run through an approval, a denial and a question, joined by interrupts', async () => {
    const task = outside.task(
      { text: 'Paying.', ...use('pay', { n: 1 }) },
      use('pay', { n: 2 }),
      use('ask_human', { question: 'More?' }),
      answer('That is all.'),
    );
    const browser = await browserOf(service, { approve: ['pay'] });
    const agent = tell(agentOf(browser), task);
    const resolve = (payload: object) =>
      start(agent, [{ interruptId: agent.pendingInterrupts[0]!.id, status: 'resolved', payload }]).ended;
    await agent.runAgent();
    const [call] = (agent.messages[1] as any).toolCalls;
    expect(call.function).toEqual({ name: 'pay', arguments: '{}' });
    expect(agent.pendingInterrupts).toMatchObject([{ reason: 'tool_call', toolCallId: call.id }]);
    await resolve({ approved: true });
    await resolve({ approved: false });
    expect(agent.pendingInterrupts).toMatchObject([{ reason: 'input_required', message: 'More?' }]);
    expect(await resolve({ answer: 'No' })).toMatchObject({
      outcome: { type: 'success' },
      result: 'That is all.',
    });
    expect(paid()).toEqual([{ n: 1 }]);
    expect(task.last.results[2]).toBe('No');
    expect(contentsOf(agent).filter(Boolean)).toEqual([
      task.input,
      'Paying.',
      'Done.',
      'The call was denied.',
      'Done.',
      'That is all.',
    ]);
    expect((await service.get('/v1/runs', browser)).data).toHaveLength(1);
  });

  test('is refused a payload that is not a plain yes or no', async () => {
    const browser = await browserOf(service, TRUSTED);
    const agent = tell(agentOf(browser), outside.task(use('pay')));
    await agent.runAgent();
    const send = (payload: unknown) => {
      const resume = [{ interruptId: agent.pendingInterrupts[0]!.id, status: 'resolved', payload }];
      return service.request(
        'POST',
        '/v1/agents/clerk/ag-ui',
        { threadId: 'thread-1', runId: 'r', messages: [], resume },
        browser,
      );
    };
    expect((await send({ approved: 'no' })).json.errors).toMatchObject([{ field: 'payload.approved' }]);
    expect((await send({ approved: true, editedArgs: { n: 9 } })).status).toBe(403);
    expect(paid()).toEqual([]);
  });

  test('denies a call by cancelling its interrupt, and cancels the run if it also writes', async () => {
    const agent = tell(
      agentOf(await browserOf(service, TRUSTED)),
      outside.task(use('pay', { n: 1 }), use('pay', { n: 2 })),
    );
    const cancel = () =>
      start(agent, [{ interruptId: agent.pendingInterrupts[0]!.id, status: 'cancelled' }]).ended;
    const { events, ended } = start(agent);
    await ended;
    expect(await cancel()).toMatchObject({ outcome: { type: 'interrupt' } });
    tell(agent, outside.task(answer('As you wish.')));
    expect(await cancel()).toMatchObject({ result: 'As you wish.' });
    await service.reach({ id: events[0].metadata.perdure.run_id }, 'cancelled');
    expect(paid()).toEqual([]);
  });

  test('rejoins in mid-answer, with its messages or without them', async () => {
    const browser = await browserOf(service);
    const [earlier, { reply, finish }] = [
      outside.task(answer('Hello.')),
      inHalves('First half', ', second half'),
    ];
    const task = outside.task(reply);
    const agent = tell(agentOf(browser), earlier);
    await agent.runAgent();
    const { ended } = start(tell(agent, task));
    await says(agent, 'First half');
    agent.abortRun();
    await ended;

    const reloaded = agentOf(browser);
    const rejoined = [start(agent).ended, start(reloaded).ended];
    await says(reloaded, 'First half');
    finish();
    await Promise.all(rejoined);
    await reloaded.runAgent();
    const whole = [earlier.input, 'Hello.', task.input, 'First half, second half'];
    expect(contentsOf(agent)).toEqual(whole);
    expect(contentsOf(reloaded)).toEqual(whole);
    expect(task.requests).toHaveLength(1);
  });

  test('is stopped by a cancel of its run', async () => {
    const browser = await browserOf(service);
    const agent = tell(agentOf(browser), outside.task({ text: 'On and on', after: 'hang' }));
    const { events, ended } = start(agent);
    await says(agent, 'On and on');
    await service.post(`/v1/runs/${events[0].metadata.perdure.run_id}/cancel`, {}, browser);
    expect(await ended).toMatchObject({ type: 'RUN_FINISHED', outcome: { type: 'cancelled' } });
  });

  test('gets a failure as RUN_ERROR', async () => {
    const agent = tell(agentOf(await browserOf(service)), outside.task({ error: { status: 401 } }));
    expect(await start(agent).ended).toMatchObject({ type: 'RUN_ERROR', code: 'provider_auth' });
  });

  test('finds nothing in a chat that has not begun', async () => {
    const { events, ended } = start(agentOf(await browserOf(service)));
    await ended;
    expect(events.map(({ type }) => type)).toEqual(['RUN_STARTED', 'RUN_FINISHED']);
  });
});
