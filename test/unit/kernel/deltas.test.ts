import { afterEach, expect, jest, test } from '@jest/globals';
import { findRun } from '../../../src/kernel/journal/runs.js';
import { ROOT_CALLER } from '../../../src/kernel/tenants/keys.js';
import { followEvents, listEvents } from '../../../src/kernel/views/events.js';
import { useCleanup, useOutside } from '../../support/hooks.js';
import { openServices, isCurrent } from '../../support/in-process.js';
import { configFor, delta } from '../../support/outside.js';
import { latch, until } from '../../support/until.js';

const outside = useOutside();
const defer = useCleanup();
afterEach(() => void jest.restoreAllMocks());

test('text that nobody follows is held back after its first piece, and comes once somebody does', async () => {
  const { store, submissions, modelSteps } = await openServices(defer, 'SQLite', configFor(outside));
  // With the clock stopped, held text is never due by its age.
  jest.spyOn(performance, 'now').mockReturnValue(0);
  const more = latch<object[]>();
  const task = outside.task({ chunks: [delta({ content: 'One' })], rest: more.opened, after: 'hang' });
  const runId = await submissions.submit(ROOT_CALLER, { agent: 'free', input: task.input });
  const stop = new AbortController();
  const step = modelSteps.run({ runId, step: 1 }, stop.signal, isCurrent);
  const run = await findRun(store.db, 'default', runId);
  const stored = async () =>
    (await listEvents(store.db, run, { limit: 10, cursor: 0, type: 'model.delta' })).data.map(
      ({ data }) => data.text,
    );

  await until('the first piece', async () => (await stored()).length > 0);
  more.open([delta({ content: ' two' })]);
  await new Promise((resolve) => setTimeout(resolve, 200));
  expect(await stored()).toEqual(['One']);

  for await (const events of followEvents(store, run, 0, stop.signal))
    if (events.some(({ data }) => data.text === ' two')) break;
  expect(await stored()).toEqual(['One', ' two']);
  stop.abort();
  await step;
});
