import { afterAll, afterEach, beforeAll, expect } from '@jest/globals';
import { Outside } from './outside.js';

export { scratchDir } from './scratch.js';

type Cleanup = () => unknown;

/** Register at the top of a file. What is deferred in a test is undone after it, last first. */
export function useCleanup(hook: typeof afterEach = afterEach): (cleanup: Cleanup) => void {
  const cleanups: Cleanup[] = [];
  hook(async () => {
    while (cleanups.length > 0) await cleanups.pop()!();
  });
  return (cleanup) => void cleanups.push(cleanup);
}

export function useOutside(): Outside {
  const outside = new Outside();
  beforeAll(() => outside.start());
  afterEach(() => {
    const { complaints } = outside;
    outside.reset();
    expect(complaints).toEqual([]);
  });
  afterAll(() => outside.stop());
  return outside;
}
