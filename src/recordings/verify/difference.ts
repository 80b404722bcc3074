import { stringify } from 'safe-stable-stringify';
import type { Redact } from '../../domain/redaction.js';
import { redactData } from '../redact.js';

export interface Difference {
  /** Of the recorded run, which may be a sub-agent's. */
  run_id: string;
  agent: string;
  /** Null if the runs differ in how they begin or end. */
  step: number | null;
  what: 'request' | 'verdict' | 'call' | 'result' | 'outcome';
  /** Which part of it. */
  part: string;
  recorded: string;
  now: string;
}

export class Diverged extends Error {
  constructor(readonly difference: Difference) {
    super(`The ${difference.what} differs`);
  }
}

/** The recording stops here, as its run did. */
export class RanOut extends Error {}

type Place = Pick<Difference, 'step' | 'what' | 'part'>;

const asText = (value: unknown) =>
  typeof value === 'string' ? value : (stringify(value, null, 2) ?? 'nothing');

/** Compares one recorded run with today's. What is today's is redacted first, as the recording was. */
export class Comparer {
  constructor(
    private readonly run: { id: string; agent: string },
    private readonly redact: Redact,
  ) {}

  /** Throws `Diverged`. */
  same(place: Place, recorded: unknown, now: unknown): void {
    if (asText(recorded) === asText(now)) return;
    const redacted = asText(redactData(now, this.redact));
    if (asText(recorded) !== redacted) throw this.differ(place, asText(recorded), redacted);
  }

  differ(place: Place, recorded: string, now: string): Diverged {
    return new Diverged({ run_id: this.run.id, agent: this.run.agent, ...place, recorded, now });
  }
}
