import type { Enclosure } from '../isolation.js';

/** Work that overlaps shares one pause, which lasts until the last of it is done. */
export function sharedPause(
  setPaused: (isPaused: boolean) => Promise<void>,
): NonNullable<Enclosure['whilePaused']> {
  let holders = 0;
  let lastChange = Promise.resolve();
  const change = (isPaused: boolean) => {
    const apply = () => setPaused(isPaused);
    return (lastChange = lastChange.then(apply, apply));
  };
  return async (work) => {
    try {
      await (holders++ === 0 ? change(true) : lastChange);
      return await work();
    } finally {
      if (--holders === 0) await change(false);
    }
  };
}
