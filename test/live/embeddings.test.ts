import { afterAll, expect, test } from '@jest/globals';
import { termsOf } from '../../src/domain/terms.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { answer, use } from '../support/outside.js';
import { useService } from '../support/service.js';
import { MINILM, startMiniLm } from './minilm.js';

const NOTES_BY_PARAPHRASE = {
  'Which foods make them ill?': 'The customer is allergic to peanuts and shellfish.',
  'What car do they own?': 'Maria drives a red Toyota pickup truck.',
  'When must we pay our bills?': 'Supplier invoices are due on the 15th of each month.',
  'Does he keep any pets?': 'Tom has a golden retriever puppy and two cats.',
};

const defer = useCleanup(afterAll);
const outside = useOutside();
const service = useService(outside, async ({ config }) => {
  config.providers.local = { type: 'openai', base_url: await startMiniLm(defer) };
  config.models.minilm = { provider: 'local', id: MINILM, price: { input: 1, output: 0 } };
  config.memory = { embedding: 'minilm' };
  config.agents.clerk.tools = ['remember', 'recall'];
});

test('a note is recalled by a paraphrase that shares no word with it, and not by an unrelated question', async () => {
  const notes = Object.values(NOTES_BY_PARAPHRASE);
  await service.complete(
    outside.task({ calls: notes.map((text) => ['remember', { text }]) }, answer('Noted.')),
  );

  for (const [query, note] of Object.entries(NOTES_BY_PARAPHRASE)) {
    expect(termsOf(query).filter((term) => termsOf(note).includes(term))).toEqual([]);
    const task = outside.task(use('recall', { query, limit: 1 }), answer('ok'));
    await service.complete(task);
    expect([query, task.last.results[0]]).toEqual([query, expect.stringContaining(note)]);
  }
  const unrelated = await service.post('/v1/memory/search', {
    agent: 'clerk',
    query: 'How do volcanoes form?',
  });
  expect(unrelated.data).toEqual([]);
  const [usage] = (await service.get('/v1/usage?model=minilm&agent=clerk')).data;
  expect(usage.cost_usd).toBeCloseTo(usage.input_tokens / 1e6, 9);
  expect(usage.input_tokens).toBeGreaterThan(0);
});
