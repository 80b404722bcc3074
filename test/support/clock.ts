import { afterAll, beforeAll } from '@jest/globals';
import { durationMs } from '../../src/domain/scalars.js';

/** Stops this file's clock, and returns a way to move it ahead. It never goes back, since ids must keep their order. */
export function useClock(): (duration: string) => void {
  const { now } = Date;
  let time = now();
  beforeAll(() => void (Date.now = () => time));
  afterAll(() => void (Date.now = now));
  return (duration) => void (time += durationMs(duration));
}
