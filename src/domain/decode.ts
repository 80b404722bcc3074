import { MIMEType } from 'node:util';
// Node's own decoder misreads Windows-1252 and EUC-KR, and lacks other charsets of the standard.
import { TextDecoder, normalizeEncoding } from '@exodus/bytes/encoding.js';

/** Bytes from outside are not text in the charset that they were to be read in. */
export class UndecodableText extends Error {
  override readonly name = 'UndecodableText';
}

/**
 * Turns bytes from outside into text, in the charset that their source declares, or else as UTF-8. It drops
 * that charset's byte order mark. As on the web, an unknown charset counts as none.
 *
 * `subject` starts the message of the `UndecodableText` that it throws: `"bills.csv"`, `The reply`.
 */
export function decodeText(bytes: Uint8Array, subject: string, charset?: string): string {
  const encoding = normalizeEncoding(charset ?? '') ?? 'utf-8';
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    throw new UndecodableText(
      `${subject} is not valid ${encoding.toUpperCase()} text: it is in another encoding, or is not text.`,
    );
  }
}

/** The charset that a Content-Type header declares, if it declares one. */
export function charsetOf(contentType: string | string[] | null | undefined): string | undefined {
  try {
    return new MIMEType(String(contentType)).params.get('charset') ?? undefined;
  } catch {
    return undefined;
  }
}
