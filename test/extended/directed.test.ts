import { describe, expect, test } from '@jest/globals';
import { useDirected } from '../support/directed.js';
import { answer, use } from '../support/outside.js';
import { json, systemOf } from '../support/trees.js';

const { outside, service, make, start, planOf } = useDirected();

describe('the coordinator', () => {
  const coordinator = (options: object) => make('coordinator', options, { delegates: ['coder', 'critic'] });
  const speakers = async (run: any) => {
    const { messages, stopped_by } = await planOf(run);
    return [...messages.map(({ agent }: any) => agent), stopped_by];
  };

  test('goes in turn up to its limit, and each agent sees what the others said', async () => {
    const task = outside.task((request) => answer(`${systemOf(request)} spoke`));
    const run = await service.complete(task, { agent: await coordinator({ stop: { max_messages: 3 } }) });
    expect([run.output, await speakers(run)]).toEqual([
      'CODER spoke',
      ['coder', 'critic', 'coder', 'max_messages'],
    ]);
    expect(task.last.userTexts[0]).toMatch(/"coder".*CODER spoke.*"critic".*CRITIC spoke/s);
  });

  const warningsOf = async (run: any) =>
    (await service.events(run)).filter(({ type }) => type === 'warning').map(({ data }) => data.code);

  test('goes on past "NOT APPROVED", and stops at "APPROVED" with no warning', async () => {
    const verdicts = ['NOT APPROVED', 'APPROVED'];
    const task = outside.task((request) =>
      answer(systemOf(request).includes('CRITIC') ? verdicts.shift()! : 'draft'),
    );
    const run = await service.complete(task, { agent: await coordinator({ stop: { on_text: 'APPROVED' } }) });
    expect(await speakers(run)).toEqual(['coder', 'critic', 'coder', 'critic', 'on_text']);
    expect(await warningsOf(run)).toEqual([]);
  });

  test('warns if it reaches its limit before its stop phrase', async () => {
    const agent = await coordinator({ stop: { on_text: 'APPROVED', max_messages: 1 } });
    expect(await warningsOf(await service.complete(outside.task(answer('draft')), { agent }))).toEqual([
      'max_messages',
    ]);
  });

  test('follows its moderator, or each speaker’s hand-off', async () => {
    const choices = ['critic', 'critic', null];
    const moderated = outside.task((request) =>
      systemOf(request).includes('You moderate')
        ? json({ next: choices.shift(), request: 'Look again' })
        : answer('said'),
    );
    expect(
      await speakers(await service.complete(moderated, { agent: await coordinator({ next: 'moderator' }) })),
    ).toEqual(['critic', 'critic', 'moderator']);

    const handed = outside.task((request) =>
      json({ message: 'mine', next: systemOf(request).includes('CODER') ? 'critic' : null }),
    );
    const run = await service.complete(handed, { agent: await coordinator({ next: 'handoff' }) });
    expect([run.output, await speakers(run)]).toEqual(['mine', ['coder', 'critic', 'handoff']]);
  });
});

test('the parent of a sub-agent that fails is told of the outside calls that it and its own sub-agents made', async () => {
  const below = outside.task(use('pay', { n: 1 }), use('look', { n: 2 }), answer('paid'));
  const child = outside.task(use('delegate', { task: below.input }), use('pay', { n: 3 }), {
    error: { status: 401 },
  });
  const parent = outside.task(use('delegate', { task: child.input }), answer('done'));
  await service.complete(parent, { agent: 'chief' });
  const calls = parent.last.results[0]!.split('\n').filter((line) => line.startsWith('{'));
  expect(calls.map((line) => JSON.parse(line))).toEqual([
    { tool: 'pay', arguments: '{"n":1}', outcome: 'completed', result: 'pay did {"n":1}' },
    { tool: 'pay', arguments: '{"n":3}', outcome: 'completed', result: 'pay did {"n":3}' },
  ]);
});

test('the parent of a sub-agent that is cancelled during a call is told that its outcome is unknown', async () => {
  outside.tools.pay = () => ({ status: 500 });
  const parent = outside.task(use('delegate', { task: outside.task(use('pay')).input }), answer('done'));
  const run = await service.submit(parent, { agent: 'chief' });
  const [{ run_id, kind }] = await service.pending(run);
  expect(kind).toBe('unknown_outcome');
  await service.post(`/v1/runs/${run_id}/cancel`);
  await service.reach(run, 'completed');
  expect(parent.last.results[0]).toMatch(/was cancelled.*"tool":"pay".*"outcome":"unknown"/s);
});

test('a user’s strategy that is at fault fails its run with the cause, and a call that it forgets still ends', async () => {
  const agent = await make('odd', {});
  const errorOf = async (input: string) =>
    (await service.reach(await start(agent, input), 'failed')).error.message;
  expect(await Promise.all(['twice', 'sleep', 'x'].map(errorOf))).toEqual([
    'Two steps have the key "k".',
    expect.stringMatching(/other than its own steps/),
    'a slip',
  ]);
  expect([
    (await service.reach(await start(agent, 'forget'), 'completed')).output,
    outside.hits.length,
  ]).toEqual([null, 1]);
  expect(
    (await service.reach(await start(agent, 'forget', { output_schema: { type: 'object' } }), 'failed')).error
      .code,
  ).toBe('output_invalid');
});
