import { condition } from '@temporalio/workflow';

/** Bounds how much runs at once. Work starts in the order that it was asked for. */
export class Slots {
  #asked = 0;
  #done = 0;

  constructor(private readonly size: number) {}

  async use<T>(work: () => Promise<T>): Promise<T> {
    const place = this.#asked++;
    try {
      await condition(() => place < this.#done + this.size);
      return await work();
    } finally {
      this.#done += 1;
    }
  }
}
