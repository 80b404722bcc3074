// The fields of the form that edits a call, and the arguments that they stand for.
import { asText } from '../../../src/sdk/client/format.js';
import type { Approval } from '../../../src/sdk/client/index.js';
import { parseField } from '../../parts/forms.js';

type JsonObject = Approval['arguments'];

export const isJsonObject = (value: unknown): value is JsonObject =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

export interface ArgumentField {
  name: string;
  kind: 'text' | 'number' | 'integer' | 'choice' | 'json';
  /** Of a choice. */
  options: unknown[];
  description?: string;
  /** What an empty field stands for. Without this, it is an empty text or else a fault. */
  whenEmpty?: 'absent' | 'null';
  /** As it was asked. It is undefined if the call left it out. */
  value: unknown;
}

/** What has been typed, by the field's name. A choice's text is the JSON of its option. */
export type Texts = Partial<Record<string, string>>;

const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?$/i;

const listOf = (value: unknown): unknown[] =>
  Array.isArray(value) ? value : value === undefined ? [] : [value];
const own = <T>(record: Partial<Record<string, T>>, name: string) =>
  Object.hasOwn(record, name) ? record[name] : undefined;

/** One for each of the schema's properties, and for each other argument that the call has. */
export function fieldsFor(parameters: JsonObject | undefined, values: JsonObject): ArgumentField[] {
  const properties = isJsonObject(parameters?.properties) ? parameters.properties : {};
  return [...new Set([...Object.keys(properties), ...Object.keys(values)])].map((name) => {
    const [property, value] = [own(properties, name), own(values, name)];
    const schema = isJsonObject(property) ? property : {};
    const branches = listOf(schema.anyOf ?? schema.oneOf ?? schema).filter(isJsonObject);
    const isNullable = branches.some((branch) => listOf(branch.type).includes('null'));
    const isRequired = listOf(parameters?.required).includes(name) || property === undefined;
    return {
      name,
      value,
      ...inputFor(branches, value),
      description: typeof schema.description === 'string' ? schema.description : undefined,
      whenEmpty: !isRequired ? 'absent' : isNullable ? 'null' : undefined,
    };
  });
}

function inputFor(schemas: JsonObject[], value: unknown): Pick<ArgumentField, 'kind' | 'options'> {
  const branches = schemas.filter(({ type }) => type !== 'null');
  const isGiven = value !== undefined && value !== null;
  const listed = branches.map((branch) => ('const' in branch ? [branch.const] : listOf(branch.enum)));
  const options = listed.flat().filter((option) => option !== null);
  const isChoice =
    listed.every(({ length }) => length > 0) && options.every((each) => typeof each !== 'object');
  if (isChoice && options.length > 0 && (!isGiven || options.includes(value)))
    return { kind: 'choice', options };

  const types = [...new Set(branches.flatMap(({ type }) => listOf(type)))].filter((type) => type !== 'null');
  // A schema's transform may have made a value of another type than the schema takes.
  const type = isGiven && !(types[0] === 'integer' && Number.isInteger(value)) ? typeof value : types[0];
  if (types.length > 1) return { kind: 'json', options: [] };
  if (type === 'boolean') return { kind: 'choice', options: [true, false] };
  return {
    kind: type === 'string' ? 'text' : type === 'number' || type === 'integer' ? type : 'json',
    options: [],
  };
}

export function textOf({ name, kind, value }: ArgumentField, texts: Texts): string {
  if (value === undefined || (value === null && kind !== 'json')) return own(texts, name) ?? '';
  return own(texts, name) ?? (kind === 'text' ? asText(value) : JSON.stringify(value, null, 2));
}

/**
 * Only what was touched is taken from the form, since a text area rewrites line ends. Throws an error that names the
 * first field that cannot be read. With `keepsFaulty`, such a field stays the text that it is.
 */
export function argumentsFrom(
  fields: ArgumentField[],
  texts: Texts,
  { keepsFaulty = false } = {},
): JsonObject {
  const valueOf = (field: ArgumentField) => {
    const text = own(texts, field.name);
    try {
      return text === undefined ? field.value : read(field, text);
    } catch (error) {
      if (keepsFaulty) return text;
      throw error;
    }
  };
  const entries = fields.map((field): [string, unknown] => [field.name, valueOf(field)]);
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
}

function read({ name, kind, whenEmpty, value }: ArgumentField, text: string): unknown {
  const isEmpty = (kind === 'text' ? text : text.trim()) === '';
  if (isEmpty && whenEmpty) return whenEmpty === 'null' ? null : undefined;
  if (kind === 'text')
    return typeof value === 'string' && value.includes('\r\n') ? text.replace(/\r?\n/g, '\r\n') : text;
  if (isEmpty) throw new Error(`${name} needs a value.`);
  if (kind === 'choice' || kind === 'json') return parseField(name, text);
  if (!NUMBER.test(text.trim()))
    throw new Error(`${name} must be a plain number, such as 1200 or 12.5, with no commas, spaces or units.`);
  const number = parseField(name, text);
  if (kind === 'integer' && !Number.isInteger(number)) throw new Error(`${name} must be a whole number.`);
  return number;
}
