import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { redactor } from '../../../src/domain/redaction.js';
import { Output } from '../../../src/platform/sandbox/execute.js';

const GAP = /\n\[… (\d+) characters dropped.*…\]\n/;
const SECRET = 'Zq8-Zq9/Zq7 Zq6=Zq5 Zq4_Zq3';

function kept(text: string, maxChars: number, chunkChars: number): string {
  const output = new Output(maxChars);
  for (let at = 0; at < text.length; at += chunkChars)
    output.add(Buffer.from(text.slice(at, at + chunkChars)));
  output.end();
  return output.take(redactor([SECRET]));
}

test('output keeps both of its ends, and counts what it drops between them', () => {
  const texts = fc.string({ unit: fc.constantFrom(...'aaaaaaaé \n"'), maxLength: 600, size: 'max' });
  fc.assert(
    fc.property(
      texts,
      fc.integer({ min: 2, max: 300 }),
      fc.integer({ min: 1, max: 700 }),
      (text, maxChars, chunkChars) => {
        const [head = '', dropped = '0', tail = ''] = kept(text, maxChars, chunkChars).split(GAP);
        expect([text.startsWith(head), text.endsWith(tail)]).toEqual([true, true]);
        expect(head.length + Number(dropped) + tail.length).toBe(text.length);
        expect(head.length + tail.length).toBeLessThanOrEqual(maxChars);
        expect(head.length + tail.length).toBeGreaterThanOrEqual(Math.min(text.length, maxChars / 2 - 1));
      },
    ),
    { seed: 1, numRuns: 300 },
  );
});

test.each([
  ['lines', `KEY=${SECRET}\n`],
  ['one long line of words', `${SECRET} `],
  ['compact JSON', `{"k":"${SECRET}"},`],
])('a cut in %s leaves no part of a secret', (_, piece) => {
  for (let maxChars = 2000; maxChars < 2100; maxChars++) {
    const text = kept(piece.repeat(maxChars % 50 === 0 ? 40_000 : 500), maxChars, 777);
    expect(text).toMatch(GAP);
    expect(text).not.toMatch(/[Zq]/);
  }
});
