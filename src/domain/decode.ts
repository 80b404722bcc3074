// Node's own decoder misreads Windows-1252 and EUC-KR, and lacks other charsets of the standard.
import { MIMEType } from 'node:util';
import { TextDecoder, normalizeEncoding } from '@exodus/bytes/encoding.js';
import { messageOf } from './text.js';

/** Bytes from outside are not text in the charset that they were to be read in. */
export class UndecodableText extends Error {
  override readonly name = 'UndecodableText';
}

/**
 * Turns bytes from outside into text, in the charset that their source declares, or else as UTF-8. It drops
 * that charset's byte order mark. As on the web, an unknown charset counts as none.
 *
 * `subject` starts the message of the `UndecodableText` that it throws: `"bills.csv"`, `The reply`. Bytes that
 * were cut off at a limit may end within a character.
 */
export function decodeText(
  bytes: Uint8Array,
  subject: string,
  charset?: string,
  { isCut = false } = {},
): string {
  const encoding = normalizeEncoding(charset ?? '') ?? 'utf-8';
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes, { stream: isCut });
  } catch {
    throw new UndecodableText(
      `${subject} is not valid ${encoding.toUpperCase()} text: it is in another encoding, or is not text.`,
    );
  }
}

/** Returns the text, or a note of why there is none. Use it for a reply whose status matters more than its body. */
export function decodeOrExplain(bytes: Uint8Array, subject: string, charset?: string): string {
  try {
    return decodeText(bytes, subject, charset);
  } catch (error) {
    return `[${messageOf(error)}]`;
  }
}

/** Decodes a file or a pipe, which declares no charset. The message of its `UndecodableText` ends with `advice`. */
export function decodeFile(bytes: Uint8Array, subject: string, advice = 'Save it as UTF-8.'): string {
  try {
    // UTF-16 with no byte order mark would pass for UTF-8, with a NUL beside each letter.
    if (bytes.includes(0))
      throw new Error(`${subject} is not valid UTF-8 text: it has NUL bytes, as UTF-16 and binary files do.`);
    return decodeText(bytes, subject);
  } catch (error) {
    throw new UndecodableText(`${messageOf(error)} ${advice}`);
  }
}

/** The charset that a Content-Type header declares, if it declares one. */
export function charsetOf(contentType: string | string[] | null | undefined): string | undefined {
  return parseMediaType(String(contentType)).charset;
}

const TEXT = /^text\/|[/+](json|xml|yaml)$|^application\/(x-)?(javascript|ndjson|jsonl|yaml|toml|sh)$/;

export interface MediaType {
  /** The type alone, such as `text/html`. It is missing if the server named none. */
  essence?: string;
  charset?: string;
}

export function parseMediaType(header: string | null): MediaType {
  try {
    const { essence, params } = new MIMEType(header ?? '');
    return { essence, charset: params.get('charset') ?? undefined };
  } catch {
    return {};
  }
}

/** Returns nothing for a type that is not text. */
export function formatOf({ essence }: MediaType): 'html' | 'text' | 'unknown' | undefined {
  if (essence === undefined) return 'unknown';
  if (essence === 'text/html' || essence === 'application/xhtml+xml') return 'html';
  return TEXT.test(essence) ? 'text' : undefined;
}
