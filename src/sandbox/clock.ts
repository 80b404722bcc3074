/** A time limit that can be paused. */
export class Clock {
  #timer: NodeJS.Timeout | undefined;
  #startedAt = 0;
  #isStopped = false;

  constructor(
    private leftMs: number,
    private readonly onTimeUp: () => void,
  ) {
    this.#start();
  }

  pausedFor<T>(work: Promise<T>): Promise<T> {
    clearTimeout(this.#timer);
    this.leftMs -= performance.now() - this.#startedAt;
    return work.finally(() => this.#start());
  }

  stop(): void {
    this.#isStopped = true;
    clearTimeout(this.#timer);
  }

  #start(): void {
    if (this.#isStopped) return;
    this.#startedAt = performance.now();
    this.#timer = setTimeout(this.onTimeUp, Math.max(0, this.leftMs));
  }
}
