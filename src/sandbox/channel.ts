import { Duplex } from 'node:stream';

const CHUNK_BYTES = 64 * 1024;

export type Send = (message: { op: string; id?: string } & Record<string, unknown>) => void;

/** One of the streams that share the supervisor's input and output. */
export class Channel extends Duplex {
  #onAck: (() => void) | undefined;
  #owesAck = false;

  constructor(
    private readonly id: string,
    private readonly send: Send,
  ) {
    super();
    // A reader may have gone by the time that the sandbox breaks.
    this.on('error', () => undefined);
  }

  receive(data: Buffer): void {
    this.#owesAck = true;
    this.push(data);
  }

  acknowledged(): void {
    const next = this.#onAck;
    this.#onAck = undefined;
    next?.();
  }

  override _read(): void {
    if (this.#owesAck) this.send({ op: 'ack', id: this.id });
    this.#owesAck = false;
  }

  override _write(chunk: Buffer, encoding: BufferEncoding, done: () => void): void {
    if (chunk.length === 0) return done();
    this.#onAck = () => this._write(chunk.subarray(CHUNK_BYTES), encoding, done);
    this.send({ op: 'data', id: this.id, data: chunk.toString('base64', 0, CHUNK_BYTES) });
  }

  override _final(done: () => void): void {
    this.send({ op: 'end', id: this.id });
    done();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    this.send({ op: 'close', id: this.id });
    done(error);
  }
}
