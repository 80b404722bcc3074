import { type JsonObject, isJsonObject } from '../../domain/json.js';

/** The kinds of list item that are streamed in pieces, each with the field that grows. */
const GROWING_FIELD = new Map<unknown, string>([
  // OpenRouter's `reasoning_details`. A signature holds only for the whole text.
  ['reasoning.text', 'text'],
  ['reasoning.summary', 'summary'],
  // Mistral's content chunks.
  ['thinking', 'thinking'],
  ['text', 'text'],
]);

/** Adds one chunk's share of the fields that we do not know. */
export function appendFields(target: JsonObject, pieces: JsonObject): void {
  for (const [key, piece] of Object.entries(pieces)) {
    if (piece === null || piece === undefined || key === '__proto__') continue;
    target[key] = append(Object.hasOwn(target, key) ? target[key] : undefined, piece);
  }
}

function append(sofar: unknown, piece: unknown): unknown {
  if (typeof sofar === 'string' && typeof piece === 'string') return sofar + piece;
  if (Array.isArray(piece)) {
    const list: unknown[] = Array.isArray(sofar) ? sofar : [];
    for (const item of piece) appendItem(list, item);
    return list;
  }
  if (!isJsonObject(sofar) || !isJsonObject(piece)) return piece;
  appendFields(sofar, piece);
  return sofar;
}

function appendItem(list: unknown[], item: unknown): void {
  const last = list.at(-1);
  const field = isJsonObject(item) && GROWING_FIELD.get(item.type);
  if (!field || !isJsonObject(last) || !continues(last, item)) return void list.push(item);
  for (const [key, piece] of Object.entries(item)) {
    if (key === field) appendFields(last, { [key]: piece });
    else if (piece && key !== '__proto__') last[key] = piece;
  }
}

function continues(last: JsonObject, item: JsonObject): boolean {
  const isOther = (key: string) => Boolean(last[key] && item[key]) && last[key] !== item[key];
  return last.type === item.type && last.index === item.index && !isOther('id') && !isOther('signature');
}
