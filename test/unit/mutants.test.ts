import { readFileSync } from 'node:fs';
import { expect, test } from '@jest/globals';
import { MUTANTS, patch } from '../chaos/mutants.js';

// `npm run chaos` is too slow for every change, so this is where a patch that has gone stale shows.
test.each(Object.entries(MUTANTS))('the mutant "%s" still applies to the build', (_name, { patches }) => {
  for (const each of patches) {
    const code = readFileSync(`dist/src/${each[0]}`, 'utf8');
    expect(patch(code, each)).not.toBe(code);
  }
});
