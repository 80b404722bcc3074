// What the three reference pages share: tables, and the words for a JSON Schema.
import { Duration } from '../../dist/src/domain/scalars.js';
import { z } from 'zod';

const DURATION_PATTERN = z.toJSONSchema(Duration).pattern;
/** An enum with more values than this is listed with its meaning, which has the widest column. */
const MOST_VALUES_IN_TYPE = 4;

export const code = (text) => `\`${text}\``;
export const block = (language, text) => `\`\`\`${language}\n${text.trim()}\n\`\`\``;
export const sentence = (text) => (!text || /[.:]$/.test(text) ? text : `${text}.`);
export const anchorOf = (heading) =>
  heading
    .toLowerCase()
    .replace(/[^\w -]/g, '')
    .replaceAll(' ', '-');
export const linkTo = (heading) => `[${heading}](#${anchorOf(heading)})`;

/** Joins paragraphs, and leaves out those that are empty. */
export const paragraphs = (...parts) => parts.flat(Infinity).filter(Boolean).join('\n\n');

export function table(head, rows) {
  const line = (cells) => `| ${cells.map((cell) => (cell ?? '').replaceAll('|', '\\|')).join(' | ')} |`;
  return rows.length > 0 && [head, head.map(() => '---'), ...rows].map(line).join('\n');
}

/** The forms that a value may take, without null and those that are only there for other programs' files. */
export function formsOf(schema) {
  const forms = (schema.anyOf ?? schema.oneOf)?.flatMap(formsOf) ?? [schema];
  return forms.filter(({ type, deprecated }) => type !== 'null' && !deprecated);
}

export function typeOf(schema) {
  const forms = formsOf(schema);
  if (forms.length > 1 && forms.every((form) => 'const' in form))
    return typeOfForm({ type: forms[0].type, enum: valuesOf(schema) });
  return [...new Set(forms.map(typeOfForm))].join(' or ');
}

function valuesOf(schema) {
  return [...new Set(formsOf(schema).flatMap((form) => form.enum ?? form.const ?? []))];
}

function typeOfForm(form) {
  const { type = 'any', items, properties, additionalProperties: values, minimum, maximum } = form;
  if ('const' in form) return code(form.const);
  if (form.enum?.length <= MOST_VALUES_IN_TYPE) return form.enum.map(code).join(', ');
  if (form.pattern === DURATION_PATTERN) return 'duration';
  if (form.format === 'uri') return 'URL';
  if (form.format === 'date-time') return 'time';
  if (type === 'array') return `list of ${plural(items ?? {})}`;
  if (type === 'object')
    return properties || !values || typeOf(values) === 'any' ? 'object' : `map of ${plural(values)}`;
  if (minimum !== undefined && maximum < 10_000) return `${type}, ${minimum} to ${maximum}`;
  return [type].flat()[0];
}

function plural(schema) {
  const types = formsOf(schema).map((form) => ('const' in form ? form.type : typeOfForm(form)));
  return [...new Set(types)]
    .map((type) => (type === 'any' ? 'values' : type.replace(/^\w+/, '$&s')))
    .join(' or ');
}

/** A value as it would be written in YAML's inline style. */
function inline(value) {
  if (Array.isArray(value)) return `[${value.map(inline).join(', ')}]`;
  if (typeof value !== 'object' || value === null) return value === '*' ? "'*'" : String(value);
  return `{ ${Object.entries(value)
    .map(([key, each]) => `${key}: ${inline(each)}`)
    .join(', ')} }`;
}

/** A description may end in "Default: …", for a default that is no plain value. */
export function describeKey(schema, isRequired) {
  const [text, stated] = (schema.description ?? '').split(/\.? ?Default: |; default: /);
  const value = schema.default ?? formsOf(schema).find((form) => 'default' in form)?.default;
  const isEmpty =
    value === undefined || value === '' || (typeof value === 'object' && Object.keys(value).length === 0);
  const values = valuesOf(schema.items ?? schema);
  const choices = values.length > MOST_VALUES_IN_TYPE ? `Values: ${values.map(code).join(', ')}.` : '';
  return {
    type: typeOf(schema),
    initial: isRequired ? 'required' : (stated ?? (isEmpty ? '' : code(inline(value)))),
    meaning: `${sentence(text)} ${choices}`.trim(),
  };
}
