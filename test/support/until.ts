import { setTimeout as sleep } from 'node:timers/promises';

/** Polls until `probe` gives something truthy. The limit only ends a hang; it measures nothing. */
export async function until<T>(
  what: string,
  probe: () => T | Promise<T>,
  limitMs = 60_000,
): Promise<NonNullable<Exclude<T, false>>> {
  for (const deadline = Date.now() + limitMs; Date.now() < deadline; await sleep(20)) {
    const value = await probe();
    if (value) return value as NonNullable<Exclude<T, false>>;
  }
  throw new Error(`Gave up waiting for ${what}`);
}

/** A promise that the test resolves when it chooses. */
export function latch<T = void>() {
  let open!: (value: T) => void;
  const opened = new Promise<T>((resolve) => (open = resolve));
  return { open, opened };
}

export const never = () => new Promise<never>(() => {});
