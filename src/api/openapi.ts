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
  for (const { get, post, put, delete: remove } of Object.values(document.paths)) {
    for (const operation of [get, post, put, remove].filter((each) => each !== undefined)) {
      operation.responses.default ??= problem;
      // Swagger leaves this keyword beside a parameter's schema, where it is not allowed.
      for (const parameter of operation.parameters ?? []) Reflect.deleteProperty(parameter, 'propertyNames');
    }
  }
  return document;
}
