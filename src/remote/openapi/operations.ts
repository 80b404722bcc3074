import { z } from 'zod';
import type { Effect } from '../../domain/definition.js';
import { type JsonObject, isJsonObject } from '../../domain/json.js';
import { messageOf } from '../../domain/text.js';
import { Slices } from '../../workspace/known.js';
import { inlineSchema } from '../inline-schema.js';
import type { Resolve } from '../references.js';
import type { Listing, RemoteTool } from '../server.js';
import { Flag, Style, planBody } from './body-plan.js';
import type { ApiDocument } from './document.js';
import type { ParameterRecipe, Recipe } from './recipe.js';

const EFFECT_BY_METHOD = new Map<string, Effect>([
  ['get', 'read'],
  ['head', 'read'],
  ['options', 'read'],
  ['query', 'read'],
  ['put', 'idempotent'],
  ['delete', 'idempotent'],
  ['post', 'external'],
  ['patch', 'external'],
]);
/** The request's own, which no model may set. */
const RESERVED_HEADERS =
  /^(accept|authorization|connection|content-(length|type)|cookie|host|idempotency-key|transfer-encoding)$/i;
const MAX_DESCRIPTION_CHARS = 500;

const Prose = z.string().optional().catch(undefined);
const Parameter = Style.extend({
  name: z.string().or(z.number().transform(String)),
  in: z.enum(['path', 'query', 'header', 'cookie']),
  description: Prose,
  required: Flag,
  schema: z.unknown().optional(),
  content: z.record(z.string(), z.unknown()).nullish(),
});
type Parameter = z.infer<typeof Parameter>;

const Shared = z.object({ parameters: z.array(z.unknown()).nullish(), servers: z.unknown().optional() });
const Operation = Shared.extend({ summary: Prose, description: Prose, requestBody: z.unknown().optional() });

export interface Surroundings {
  /** Where an operation's calls go, given its own `servers`, its path's and the document's. */
  serverOf: (...servers: unknown[]) => string | undefined;
  /** Whether the config sets this parameter, so that the model neither sees nor sets it. */
  isBound: (where: string, name: string) => boolean;
}

/** A tool for each operation, or the reason why it has none. */
export async function operationsOf(document: ApiDocument, around: Surroundings): Promise<Listing> {
  const { root, resolve } = document;
  const listing: Listing = { tools: [], faults: [] };
  const report = (name: string, error: unknown) =>
    listing.faults.push({
      name,
      why: error instanceof z.ZodError ? z.prettifyError(error) : messageOf(error),
    });
  const slices = new Slices(undefined);

  for (const [path, reference] of Object.entries(resolve(root.paths))) {
    if (path.startsWith('x-')) continue;
    let item: JsonObject;
    try {
      item = { ...resolve(reference), ...(isJsonObject(reference) && reference) };
    } catch (error) {
      report(path, error);
      continue;
    }
    for (const [method, declared] of operationsIn(item)) {
      if (slices.isDue) await slices.pause();
      let name = `${method.toLowerCase()}${path.replace(/[^A-Za-z0-9]+/g, '_').replace(/_$/, '')}`;
      try {
        const operation = resolve(declared);
        name = z.string().or(z.number()).catch('').parse(operation.operationId).toString() || name;
        listing.tools.push({ name, ...toolOf({ method, path, item, operation }, document, around) });
      } catch (error) {
        report(name, error);
      }
    }
  }
  return listing;
}

function operationsIn(item: JsonObject): [method: string, operation: unknown][] {
  return [
    ...Object.entries(item).filter(([key]) => EFFECT_BY_METHOD.has(key.toLowerCase()) || key === 'trace'),
    ...Object.entries(isJsonObject(item.additionalOperations) ? item.additionalOperations : {}),
  ];
}

function toolOf(
  { method, path, ...declared }: { method: string; path: string; item: JsonObject; operation: JsonObject },
  { root, resolve }: ApiDocument,
  { serverOf, isBound }: Surroundings,
): Omit<RemoteTool, 'name'> {
  if (!path.startsWith('/')) throw new Error('its path does not start with "/"');
  if (method.toLowerCase() === 'trace') throw new Error('TRACE would show the model the secret headers');
  const [item, operation] = [Shared.parse(declared.item), Operation.parse(declared.operation)];
  const body = operation.requestBody === undefined ? undefined : planBody(operation.requestBody, resolve);
  const recipe: Recipe = {
    method: method.toUpperCase(),
    server: serverOf(operation.servers, item.servers, root.servers),
    path,
    parameters: [],
    ...body?.recipe,
  };

  const [properties, required] = [new Map<string, JsonObject>(), [] as string[]];
  const listed = [...(item.parameters ?? []), ...(operation.parameters ?? [])];
  for (const parameter of parametersOf(path, listed, resolve)) {
    const { name, in: where } = parameter;
    if (where === 'cookie' || isBound(where, name) || (where === 'header' && RESERVED_HEADERS.test(name)))
      continue;
    const argument = argumentFor(parameter, properties);
    const planned = planParameter(parameter, argument, resolve);
    properties.set(argument, planned.schema);
    recipe.parameters.push(planned.recipe);
    if (parameter.required || where === 'path') required.push(argument);
  }
  if (body) properties.set('body', body.schema);
  if (body?.isRequired) required.push('body');

  return {
    description: [`${recipe.method} ${path}`, operation.summary, operation.description]
      .filter(Boolean)
      .join('\n'),
    parameters: {
      type: 'object',
      properties: Object.fromEntries(properties),
      required,
      additionalProperties: false,
    },
    effect: EFFECT_BY_METHOD.get(method.toLowerCase()) ?? 'external',
    ...(recipe.upload && { readsFiles: true }),
    recipe,
  };
}

/** A later one takes the place of an earlier one of its name. A placeholder that none declares is text. */
function parametersOf(path: string, listed: unknown[], resolve: Resolve): Parameter[] {
  const declared = listed.map((each) => Parameter.parse(resolve(each)));
  const byName = new Map(declared.map((each) => [`${each.in} ${each.name}`, each]));
  for (const [, name = ''] of path.replace(/[?#].*/, '').matchAll(/\{([^}]*)\}/g))
    if (!byName.has(`path ${name}`))
      byName.set(`path ${name}`, { name, in: 'path', schema: { type: 'string' } });
  return [...byName.values()];
}

function argumentFor({ name, in: where }: Parameter, taken: Map<string, unknown>): string {
  // Some providers take no other characters in the name of a property.
  const plain = name.replace(/[^\w.-]+/g, '_').slice(0, 56);
  let argument = plain;
  for (let count = 1; taken.has(argument) || argument === 'body'; count++)
    argument = count === 1 ? `${where}_${plain}` : `${plain}_${count}`;
  return argument;
}

function planParameter(
  { schema, content, description: prose, required: _required, ...parameter }: Parameter,
  argument: string,
  resolve: Resolve,
): { schema: JsonObject; recipe: ParameterRecipe } {
  const [contentType, media] = Object.entries(content ?? {})[0] ?? [];
  const inlined = inlineSchema(contentType ? resolve(media).schema : schema, { resolve });
  // `DateSent<` and `DateSent>` differ only in what their arguments' names have lost.
  const description = [
    argument !== parameter.name && `Sent as "${parameter.name}".`,
    prose?.slice(0, MAX_DESCRIPTION_CHARS).toWellFormed() || (inlined.description as string | undefined),
  ]
    .filter(Boolean)
    .join(' ');
  return {
    schema: { ...inlined, ...(description && { description }) },
    recipe: { ...parameter, ...(contentType && { contentType }), argument },
  };
}
