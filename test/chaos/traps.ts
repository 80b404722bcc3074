import { latch } from '../support/until.js';

interface Trap<Prey, Effect> {
  left: number;
  isFollowUp?: boolean;
  effectOn: (prey: Prey) => Effect | undefined;
  sprung: () => void;
}

/** Faults that lie in wait for a call or a decision, so that they land at the worst moment and not an idle one. */
export class Traps<Prey, Effect> {
  #set: Trap<Prey, Effect>[] = [];

  /** Resolves when it has first sprung. `effectOn` gives nothing for prey that it lets pass. */
  set(effectOn: Trap<Prey, Effect>['effectOn'], times = 1): Promise<void> {
    const { open, opened } = latch();
    this.#set.unshift({ left: times, effectOn, sprung: open });
    return opened;
  }

  /** Like `set`, but it springs any number of times, until `ended` resolves. */
  setUntil(effectOn: Trap<Prey, Effect>['effectOn'], ended: Promise<unknown>): Promise<void> {
    void ended.then(() => (this.#set = this.#set.filter((trap) => trap.effectOn !== effectOn)));
    return this.set(effectOn, Infinity);
  }

  /** For the second half of a fault that has struck. `clear` leaves it, or the last fault of a trial would be cut short. */
  followUp(effectOn: Trap<Prey, Effect>['effectOn']): void {
    this.#set.unshift({ left: 1, effectOn, sprung() {}, isFollowUp: true });
  }

  spring(prey: Prey): Effect | undefined {
    for (const trap of this.#set) {
      const effect = trap.effectOn(prey);
      if (effect === undefined) continue;
      trap.sprung();
      // To the back, behind any that has yet to spring.
      this.#set = [...this.#set.filter((other) => other !== trap), ...(--trap.left > 0 ? [trap] : [])];
      return effect;
    }
    return undefined;
  }

  clear(): void {
    this.#set = this.#set.filter(({ isFollowUp }) => isFollowUp);
  }
}
