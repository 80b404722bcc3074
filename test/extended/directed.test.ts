import { describe, expect, test } from '@jest/globals';
import { useDirected } from '../support/directed.js';
import { answer } from '../support/outside.js';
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
