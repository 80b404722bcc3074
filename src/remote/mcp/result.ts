// What an MCP tool's result comes to, as text for a model.
import { isDeepStrictEqual } from 'node:util';
import type { CallToolResult } from '@modelcontextprotocol/client';
import { imageTypeOf } from '../../context/images.js';
import { isJsonObject } from '../../domain/json.js';
import { markRounded } from '../../domain/numbers.js';
import { textOfInlineFile } from '../../tools/inline-file.js';
import type { CallContext } from '../../tools/tool.js';

type Part = CallToolResult['content'][number];
type Viewer = Pick<CallContext, 'showImage'>;

/** A shorter value costs little to repeat, and may equal a part by chance. */
const MIN_REPEAT_CHARS = 200;

/** Each part, and then the structured data, unless the parts have already said all of it. */
export function textOfResult({ content, structuredContent: data }: CallToolResult, call: Viewer): string {
  const texts = content.map((part) => textOfPart(part, call));
  if (data === undefined || isSaidBy(texts, data)) return texts.join('\n');
  const repeats = new Set(content.map(payloadOf).filter((text) => text.length >= MIN_REPEAT_CHARS));
  const json = JSON.stringify(data, (_key, value: unknown) =>
    typeof value === 'string' && repeats.has(value) ? '[given above]' : markRounded(value),
  );
  return [...texts, json].join('\n');
}

function textOfPart(part: Part, call: Viewer): string {
  switch (part.type) {
    case 'text':
      return part.text;
    case 'image':
      call.showImage(Buffer.from(part.data, 'base64'));
      return '[An image]';
    case 'resource_link': {
      const about = [part.title ?? part.name, part.mimeType, part.description].filter(Boolean).join('; ');
      return `[A resource: ${part.uri}${about && ` (${about})`}]`;
    }
    case 'resource': {
      const { resource } = part;
      if ('text' in resource) return resource.text;
      const bytes = Buffer.from(resource.blob, 'base64');
      if (imageTypeOf(bytes)) {
        call.showImage(bytes);
        return `[An image: ${resource.uri}]`;
      }
      return (
        textOfInlineFile(bytes, resource.uri, resource.mimeType) ??
        `[A binary resource: ${resource.uri} (${resource.mimeType ?? 'of no stated type'}; ${bytes.length} bytes)]`
      );
    }
    default:
      return `[Content that cannot be shown: ${part.type}]`;
  }
}

/** The text or the base64 that a part carries. */
function payloadOf(part: Part): string {
  if (part.type === 'resource') return 'text' in part.resource ? part.resource.text : part.resource.blob;
  return part.type === 'text' ? part.text : part.type === 'resource_link' ? '' : part.data;
}

/** Server libraries wrap a value that is no object as `{ "result": … }`, and send a list as a part for each item. */
function isSaidBy(texts: string[], data: unknown): boolean {
  if (texts.length === 0) return false;
  const values = isJsonObject(data) ? Object.values(data) : undefined;
  if (values?.length === 0) return true;
  const [whole, wrapped] = [texts.join('\n'), values?.length === 1 ? values : []];
  if (values && [0, 2].some((indent) => whole.includes(JSON.stringify(data, null, indent)))) return true;
  return [data, ...wrapped].some(
    (value) =>
      texts.some((text) => spells(text, value)) ||
      (Array.isArray(value) &&
        value.length === texts.length &&
        texts.every((text, at) => spells(text, value[at]))),
  );
}

function spells(text: string, value: unknown): boolean {
  try {
    return text === value || isDeepStrictEqual(JSON.parse(text), value);
  } catch {
    return false;
  }
}
