// A tool's result may have megabytes. Only a few such are in memory at once, and none goes into the database.
import { randomUUID } from 'node:crypto';
import { type FileHandle, open, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { Semaphore } from 'async-mutex';
import { MAX_RESULT_CHARS } from '../../domain/step.js';
import { cutMiddle } from '../../domain/text.js';
import type { Blob, Blobs } from '../../platform/store/blobs.js';
import { diskFull } from '../../platform/store/faults.js';
import { ensureDir } from '../../platform/store/objects/objects.js';
import { type StepRow, unpack } from '../../platform/store/tables.js';

/** Up to this many bytes or characters, a result needs no care. */
export const LARGE = 256 * 1024;
/** Any part of a large result is only a sample, and a few at the usual length would fill the model's window. */
const SAMPLE_CHARS = 12_000;
const BYTES_IN_FLIGHT = 40 * 2 ** 20;

const memory = new Semaphore(BYTES_IN_FLIGHT);

/** One call's share of the memory for large results. It is held from the reply until `release`. */
export class ResultRoom {
  #release: (() => void) | undefined;

  constructor(
    private readonly blobs: Blobs,
    /** Called when the whole of a large reply has come, so that its wait does not count against the tool. */
    private readonly onReceived: () => void,
  ) {}

  /** See `OwnCall.receive`. */
  readonly receive = async (
    body: Iterable<Uint8Array> | AsyncIterable<Uint8Array>,
    maxBytes: number,
  ): Promise<Buffer> => {
    const chunks: Uint8Array[] = [];
    let [size, file] = [0, undefined as FileHandle | undefined];
    try {
      for await (const chunk of body) {
        chunks.push(chunk);
        size += chunk.length;
        if (size > LARGE) await (file ??= await this.#openSpool()).writev(chunks.splice(0));
        if (size > maxBytes) break;
      }
      if (!file) return Buffer.concat(chunks);
      this.onReceived();
      this.#release ??= (await memory.acquire(Math.min(size, BYTES_IN_FLIGHT)))[1];
      const { buffer, bytesRead } = await file.read(Buffer.allocUnsafe(size), 0, size, 0);
      if (bytesRead !== size) throw diskFull();
      return buffer;
    } finally {
      await file?.close();
    }
  };

  /** Takes a text that a tool has built itself. A large one leaves the heap until there is room for it. */
  admit(text: string): string | Promise<string> {
    if (text.length <= LARGE || this.#release) return text;
    return this.receive([Buffer.from(text)], Infinity).then((bytes) => bytes.toString());
  }

  release(): void {
    this.#release?.();
  }

  /** It has no name, since it is not redacted yet and a crash must leave nothing of it. */
  async #openSpool(): Promise<FileHandle> {
    const path = join(await ensureDir(this.blobs.objects.spoolDir), randomUUID());
    const file = await open(path, 'wx+', 0o600);
    await rm(path, { force: true });
    return file;
  }
}

/**
 * Stores a result that the model is not shown whole, for its length or because its tool has folded it. Returns its blob,
 * and what is to be recorded as its text. A fold is found by its mark, since redaction and middleware move offsets.
 */
export async function keepWhole(
  blobs: Blobs,
  { text, fold }: { text: string; fold?: string },
): Promise<{ text: string; whole?: Blob }> {
  const foldsAt = fold === undefined ? -1 : text.indexOf(fold);
  if (foldsAt < 0 && text.length <= MAX_RESULT_CHARS) return { text };
  const whole = await blobs.write((batch) => batch.add(Buffer.from(text)));
  const shown = foldsAt < 0 ? text : text.slice(0, foldsAt);
  // A copy, since a slice would keep the whole text alive.
  return { whole, text: structuredClone(shown.length > LARGE ? cutMiddle(shown, SAMPLE_CHARS) : shown) };
}

/** A finished call's result before it was cut. */
export async function wholeResultOf(
  blobs: Blobs,
  row: Pick<StepRow, 'whole_blob' | 'whole_result' | 'result'>,
): Promise<string | null> {
  const blob = unpack(row.whole_blob);
  if (!blob) return unpack(row.whole_result ?? row.result);
  return memory.runExclusive(
    async () => (await blobs.read(blob.hash)).toString(),
    Math.min(blob.size, BYTES_IN_FLIGHT),
  );
}
