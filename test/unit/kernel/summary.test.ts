import { expect, test } from '@jest/globals';
import { summaryPrompt } from '../../../src/kernel/model/summary.js';

test('a record that is shortened for its summary still has every call', () => {
  const numbers = [1, 2, 3, 4, 5, 6];
  const dropped: any[] = numbers.map((number) => ({
    role: 'assistant',
    reply: { text: 'Let me think. '.repeat(200), calls: [{ name: 'pay', arguments: `{"to":"${number}"}` }] },
    results: [{ text: '"paid"\n'.repeat(200), isError: false }],
  }));
  for (let capacity = 6000; capacity < 30_000; capacity += 250) {
    const { transcript } = summaryPrompt({ dropped, pinned: [], kept: [], summaryChars: 400, capacity });
    expect((transcript[0] as any).text.match(/Called pay .*/g)).toEqual(
      numbers.map((number) => `Called pay {"to":"${number}"}`),
    );
  }
});
