import type { Type } from '@nestjs/common';
import { DiscoveryService, MetadataScanner, ModulesContainer } from '@nestjs/core';
import type { NestFastifyApplication } from '@nestjs/platform-fastify';
import {
  DECORATORS,
  DocumentBuilder,
  type OpenAPIObject,
  SwaggerModule,
  getSchemaPath,
} from '@nestjs/swagger';
import { cleanupOpenApiDoc } from 'nestjs-zod';
import { z } from 'zod';
import { VERSION } from '../platform/service/process.js';
import { ProblemDto } from './shared/problems.js';

export function serveOpenApi(app: NestFastifyApplication): void {
  // Built when it is first asked for, which keeps it out of every start.
  let document: OpenAPIObject | undefined;
  app
    .getHttpAdapter()
    .getInstance()
    .get('/openapi.json', { config: { isPublic: true } }, () => (document ??= describeApi(app)));
}

export function describeApi(app: NestFastifyApplication): OpenAPIObject {
  const base = new DocumentBuilder()
    .setOpenAPIVersion('3.1.0')
    .setTitle('Perdure')
    .setDescription('Durable runs of AI agents')
    .setVersion(VERSION)
    .addBearerAuth({
      type: 'http',
      bearerFormat: 'API key',
      description:
        'A route with `x-takes-tokens` also takes a token from `POST /v1/tokens`, and shows it fewer fields.',
    })
    .addSecurityRequirements('bearer')
    .build();
  const document = cleanupOpenApiDoc(SwaggerModule.createDocument(app, base, { extraModels: [ProblemDto] }));
  const schemas = document.components?.schemas ?? {};
  // Made here, since the preview from which the reference is written has no providers of its own.
  const controllers = new DiscoveryService(app.get(ModulesContainer))
    .getControllers()
    .map(({ metatype }) => metatype as Type);
  // Swagger's own version of a schema is not always true: it turns a nullable string into an array.
  for (const { name, schema } of [ProblemDto, ...controllers.flatMap(dtosOf)].filter(
    ({ name }) => name in schemas,
  )) {
    const { $schema: _dialect, ...jsonSchema } = z.toJSONSchema(schema, { io: 'input' });
    schemas[name] = jsonSchema as object;
  }
  const problem = {
    description: 'A problem',
    content: { 'application/problem+json': { schema: { $ref: getSchemaPath(ProblemDto) } } },
  };
  for (const { get, post, put, patch, delete: remove } of Object.values(document.paths)) {
    for (const operation of [get, post, put, patch, remove].filter((each) => each !== undefined)) {
      operation.responses.default ??= problem;
      operation.parameters = operation.parameters?.map(tidyParameter);
      if (operation !== get && takesIdempotencyKey(operation))
        (operation.parameters ??= []).push(IDEMPOTENCY_KEY);
    }
  }
  return document;
}

/** The classes that a controller's routes take and give. */
function dtosOf(controller: Type): { name: string; schema: z.ZodType }[] {
  const routes = controller.prototype as Record<string, object>;
  const types = new MetadataScanner().getAllMethodNames(routes).flatMap((name) => {
    const taken = Reflect.getMetadata('design:paramtypes', routes, name) as unknown[] | undefined;
    const given = Reflect.getMetadata(DECORATORS.API_RESPONSE, routes[name] ?? {}) as
      Record<string, { type?: unknown }> | undefined;
    return [...(taken ?? []), ...Object.values(given ?? {}).map(({ type }) => type)];
  });
  return types.filter((type) => typeof type === 'function' && 'schema' in type) as ReturnType<typeof dtosOf>;
}

type Described = NonNullable<OpenAPIObject['paths'][string]['get']>;
type Parameter = NonNullable<Described['parameters']>[number];

const IDEMPOTENCY_KEY = {
  name: 'Idempotency-Key',
  in: 'header',
  required: false,
  description: 'A request with the same key is carried out only once',
  schema: { type: 'string', minLength: 1, maxLength: 255 },
} satisfies Parameter;

/** Public routes take none, and the protocols that stream describe their own. */
function takesIdempotencyKey({ security, parameters = [], responses }: Described): boolean {
  const hasOwn = parameters.some((each) => 'name' in each && each.name === IDEMPOTENCY_KEY.name);
  return !security && !hasOwn && !JSON.stringify(responses).includes('text/event-stream');
}

/** Swagger leaves the keywords that it does not know beside a parameter's schema, where they are not allowed. */
function tidyParameter(parameter: Parameter): Parameter {
  if ('$ref' in parameter) return parameter;
  const { name, in: place, required, description, style, explode, schema, ...keywords } = parameter;
  return {
    name,
    in: place,
    required,
    description,
    style,
    // OpenAPI defines this style only in its exploded form.
    explode: style === 'deepObject' || explode,
    schema: { ...schema, ...(keywords as object) },
  };
}
