import { decodeOrExplain, formatOf, parseMediaType } from '../../domain/decode.js';

/**
 * The text of a file that came as bytes within a result, or a note of why it cannot be read. Nothing, unless its
 * media type is one of text. It never throws, since the call that brought the file has succeeded.
 */
export function textOfInlineFile(bytes: Uint8Array, name: string, mediaType = ''): string | undefined {
  const type = parseMediaType(mediaType);
  return type.essence && formatOf(type)
    ? decodeOrExplain(bytes, `The file ${name}`, type.charset)
    : undefined;
}
