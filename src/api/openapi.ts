import type { NestFastifyApplication } from '@nestjs/platform-fastify';
import { DocumentBuilder, type OpenAPIObject, SwaggerModule, getSchemaPath } from '@nestjs/swagger';
import { cleanupOpenApiDoc } from 'nestjs-zod';
import { jsonSchemaOfDto } from './dto.js';
import { ProblemDto } from './problems.js';

export function serveOpenApi(app: NestFastifyApplication, version: string): void {
  // Built when it is first asked for, which keeps it out of every start.
  let document: OpenAPIObject | undefined;
  app
    .getHttpAdapter()
    .getInstance()
    .get('/openapi.json', { config: { isPublic: true } }, () => (document ??= describe(app, version)));
}

function describe(app: NestFastifyApplication, version: string): OpenAPIObject {
  const base = new DocumentBuilder()
    .setOpenAPIVersion('3.1.0')
    .setTitle('Perdure')
    .setDescription('Durable runs of AI agents')
    .setVersion(version)
    .addBearerAuth({ type: 'http', bearerFormat: 'API key' })
    .addSecurityRequirements('bearer')
    .build();
  const document = cleanupOpenApiDoc(SwaggerModule.createDocument(app, base, { extraModels: [ProblemDto] }));
  const schemas = document.components?.schemas ?? {};
  for (const [name, schema] of Object.entries(schemas)) schemas[name] = jsonSchemaOfDto(name) ?? schema;
  const problem = {
    description: 'A problem',
    content: { 'application/problem+json': { schema: { $ref: getSchemaPath(ProblemDto) } } },
  };
  for (const { get, post, put, patch, delete: remove } of Object.values(document.paths)) {
    for (const operation of [get, post, put, patch, remove].filter((each) => each !== undefined)) {
      operation.responses.default ??= problem;
      operation.parameters = operation.parameters?.map(tidyParameter);
    }
  }
  return document;
}

type Parameter = NonNullable<NonNullable<OpenAPIObject['paths'][string]['get']>['parameters']>[number];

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
