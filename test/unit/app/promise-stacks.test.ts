import { runInNewContext } from 'node:vm';
import { expect, test } from '@jest/globals';
import { skipPromiseStacks } from '../../../workflows/promise-stacks.js';

const afterIt = (code: string) => runInNewContext(`(${skipPromiseStacks})(); ${code}`);

test('in a workflow, only an error with no message goes without its stack', () => {
  expect(afterIt('new Error().stack')).toBeUndefined();
  expect(afterIt('new Error("real").stack')).toMatch(/real\n\s+at /);
  expect(afterIt('new (class extends Error {})().stack')).toMatch(/\n\s+at /);
  expect(afterIt('try { null.x } catch (error) { error instanceof Error && error.stack }')).toMatch(
    /\n\s+at /,
  );
});
