import { z } from 'zod';
import type { Effect } from '../../domain/definition.js';
import { JsonObject, isJsonObject } from '../../domain/json.js';
import { messageOf } from '../../domain/text.js';
import { Slices } from '../../workspace/known.js';
import type { Listing, RemoteTool } from '../server.js';
import { inlineSchema, resolve } from './schemas.js';

const EFFECT_BY_METHOD: Record<string, Effect> = {
  ...{ get: 'read', head: 'read', options: 'read' },
  ...{ put: 'idempotent', delete: 'idempotent', post: 'external', patch: 'external' },
};
/** The request's own, which no model may set. */
const RESERVED_HEADERS =
  /^(accept|authorization|connection|content-(length|type)|cookie|host|idempotency-key|transfer-encoding)$/i;
const MEDIA_TYPES = [
  /^application\/([\w.-]+\+)?json\b/i,
  /^application\/x-www-form-urlencoded/i,
  /^multipart\/form-data/i,
  /^text\/|xml\b/i,
];

const Parameter = z.object({
  name: z.string(),
  in: z.enum(['path', 'query', 'header', 'cookie']),
  description: z.string().optional(),
  required: z.boolean().optional(),
  style: z.string().optional(),
  explode: z.boolean().optional(),
  schema: z.unknown().optional(),
});
const Operation = z.object({
  operationId: z.coerce.string().optional(),
  summary: z.string().nullish(),
  description: z.string().nullish(),
  parameters: z.array(z.unknown()).nullish(),
  requestBody: z.unknown().optional(),
});
const Body = z.object({
  required: z.boolean().optional(),
  content: z.record(z.string(), JsonObject.nullable()),
});

export interface Recipe {
  method: string;
  /** The document's own; `base_url` takes its place. */
  server: string | undefined;
  path: string;
  parameters: (Pick<z.infer<typeof Parameter>, 'name' | 'in' | 'style' | 'explode'> & { argument: string })[];
  mediaType?: string;
}

export interface Surroundings {
  server: string | undefined;
  /** Whether the config sets this parameter, so that the model neither sees nor sets it. */
  isBound: (where: string, name: string) => boolean;
}

export async function operationsOf(document: JsonObject, around: Surroundings): Promise<Listing> {
  const listing: Listing = { tools: [], faults: [] };
  const slices = new Slices(undefined);
  for (const [path, reference] of Object.entries(isJsonObject(document.paths) ? document.paths : {})) {
    if (slices.isDue) await slices.pause();
    let name = path;
    const attempt = (work: () => void) => {
      try {
        work();
      } catch (error) {
        listing.faults.push({
          name,
          why: error instanceof z.ZodError ? z.prettifyError(error) : messageOf(error),
        });
      }
    };
    attempt(() => {
      const item = resolve(document, reference);
      for (const method of Object.keys(item).filter((key) => Object.hasOwn(EFFECT_BY_METHOD, key))) {
        attempt(() => {
          name = `${method}${path.replace(/[^A-Za-z0-9]+/g, '_').replace(/_$/, '')}`;
          const operation = Operation.parse(item[method]);
          name = operation.operationId || name;
          const shared = Array.isArray(item.parameters) ? (item.parameters as unknown[]) : [];
          const parameters = [...shared, ...(operation.parameters ?? [])];
          listing.tools.push({
            name,
            ...toolOf(document, { ...operation, parameters, method, path }, around),
          });
        });
      }
    });
  }
  return listing;
}

function toolOf(
  document: JsonObject,
  { method, path, ...operation }: z.infer<typeof Operation> & { method: string; path: string },
  { server, isBound }: Surroundings,
): Omit<RemoteTool, 'name'> {
  if (!path.startsWith('/')) throw new Error('its path does not start with "/"');
  const recipe: Recipe = { method: method.toUpperCase(), server, path, parameters: [] };
  const [properties, required] = [new Map<string, JsonObject>(), [] as string[]];

  // An operation's own takes the place of its path's.
  const declared = (operation.parameters ?? []).map((each) => Parameter.parse(resolve(document, each)));
  for (const { schema, description, required: isRequired, ...parameter } of new Map(
    declared.map((each) => [`${each.in} ${each.name}`, each]),
  ).values()) {
    const { name, in: where } = parameter;
    if (where === 'cookie' || isBound(where, name) || (where === 'header' && RESERVED_HEADERS.test(name)))
      continue;
    // Some providers take no other characters in the name of a property.
    const plain = name.replace(/[^\w.-]+/g, '_').slice(0, 56);
    const argument = properties.has(plain) || plain === 'body' ? `${where}_${plain}` : plain;
    properties.set(argument, {
      ...inlineSchema(document, schema),
      ...(description && { description: description.slice(0, 500) }),
    });
    if (isRequired || where === 'path') required.push(argument);
    recipe.parameters.push({ ...parameter, argument });
  }

  if (operation.requestBody !== undefined) {
    const body = Body.parse(resolve(document, operation.requestBody));
    const offered = Object.keys(body.content).map((type) => (type === '*/*' ? 'application/json' : type));
    recipe.mediaType = MEDIA_TYPES.flatMap((pattern) => offered.filter((type) => pattern.test(type)))[0];
    if (!recipe.mediaType && body.required)
      throw new Error(`its body is ${offered.join(' or ')}, which a model cannot write`);
    if (recipe.mediaType)
      properties.set(
        'body',
        inlineSchema(document, (body.content[recipe.mediaType] ?? body.content['*/*'])?.schema),
      );
    if (body.required) required.push('body');
  }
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
    effect: EFFECT_BY_METHOD[method] ?? 'external',
    recipe,
  };
}
