// docs/reference/routes.md, from the OpenAPI document.
import { NestFactory } from '@nestjs/core';
import { serviceModule } from '../../dist/src/app/modules.js';
import { describeApi } from '../../dist/src/http/openapi.js';
import { createAdapter } from '../../dist/src/http/server.js';
import {
  anchorOf,
  block,
  code,
  describeKey,
  formsOf,
  linkTo,
  paragraphs,
  sentence,
  table,
} from './markdown.mjs';
import { GROUPS } from './route-groups.mjs';

const INTRO = `# Route reference

This page lists every route of the HTTP API, with the role that it needs and the fields that it takes. [The HTTP API](api.md) explains what the routes share: keys, paging, retries, filters, events and errors. For the fields of each reply, read the OpenAPI document that the service serves:

\`\`\`sh
AUTH="Authorization: Bearer $(cat .perdure/api-key)"
curl -H "$AUTH" localhost:7860/v1/runs
curl localhost:7860/openapi.json
\`\`\`

A route's role is the one that the caller's [API key](../guides/tenants.md) must have. An \`admin\` key has every role. A route with "no key" is open to all, or checks a signature or a token of its own. Lists also take \`limit\` and \`cursor\`. "Or a token" means that the route also takes a [browser's token](../guides/browsers.md), and shows it fewer fields. The [MCP server](../guides/mcp-server.md) at \`/mcp\` and the [A2A server](../guides/a2a.md) at \`/a2a\` speak their own protocols, and are not listed here.`;

const PAGING = ['limit', 'cursor'];

/** Nest's preview finds the routes and makes no provider, so nothing is opened. */
export async function openApiDocument() {
  const root = serviceModule({ process: { role: 'all' }, live: {}, log: {} });
  return describeApi(
    await NestFactory.create(root, createAdapter(), { preview: true, logger: false, abortOnError: false }),
  );
}

export function routesPage({ paths, components: { schemas } }) {
  const resolve = (schema) => (schema?.$ref ? schemas[schema.$ref.split('/').pop()] : schema);
  const routes = Object.entries(paths).flatMap(([path, operations]) =>
    Object.entries(operations).map(([method, operation]) => ({
      ...operation,
      path,
      heading: code(`${method.toUpperCase()} ${path}`),
      body: resolve(operation.requestBody?.content['application/json']?.schema),
    })),
  );
  // The group with the longest match wins, so that /v1/runs/{id}/files is not among the runs.
  const matchOf = ({ paths: pattern }, { path }) => pattern.exec(path)?.[0].length ?? 0;
  for (const route of routes) {
    route.group = GROUPS.toSorted((a, b) => matchOf(b, route) - matchOf(a, route))[0];
    if (matchOf(route.group, route) === 0)
      throw new Error(`Add ${route.path} to scripts/docs/route-groups.mjs.`);
  }
  const filters = paths['/v1/runs'].get.parameters.filter(({ name }) => !PAGING.includes(name));
  return paragraphs(
    INTRO,
    GROUPS.map(({ title }) => `- ${linkTo(title)}`).join('\n'),
    GROUPS.map((group) => {
      const own = routes.filter((route) => route.group === group);
      const details = new Map(own.map((route) => [route, detailsOf(route, filters)]));
      const rows = own.map((route) => [
        details.get(route) ? `[${route.heading}](#${anchorOf(route.heading)})` : route.heading,
        roleOf(route),
        Object.keys(route.responses)
          .filter((status) => status.startsWith('2'))
          .join(', '),
        sentence(route.summary),
      ]);
      return [
        `## ${group.title}`,
        group.about,
        block('sh', group.example),
        table(['Route', 'Role', 'Status', 'What it does'], rows),
        own.map((route) => details.get(route) && [`### ${route.heading}`, details.get(route)]),
      ];
    }),
  );
}

function roleOf(route) {
  if (route.security) return 'no key';
  return code(route['x-role'] ?? 'admin') + (route['x-takes-tokens'] ? ' or a token' : '');
}

/** What the group's table cannot say of a route. It is empty for one that takes nothing but paging. */
function detailsOf({ summary, description, parameters = [], body }, filters) {
  const query = parameters
    .filter((parameter) => parameter.in === 'query')
    .map(({ name, required, description, schema }) => ({
      name,
      required,
      schema: { description, ...schema },
    }));
  const fields = [fieldsOf('Query', query, filters), fieldsOf('Body', body ? fieldsIn(body) : [], filters)];
  const details = paragraphs(body && sentence(body.description), fields);
  return (description || details) && paragraphs(`${sentence(summary)} ${description ?? ''}`, details);
}

/** A body with several forms has the fields of them all. */
function fieldsIn(body) {
  const forms = formsOf(body);
  const names = new Set(forms.flatMap(({ properties = {} }) => Object.keys(properties)));
  return [...names].map((name) => {
    const schemas = forms.flatMap(({ properties }) => properties?.[name] ?? []);
    return {
      name,
      required: forms.every(({ required }) => required?.includes(name)),
      schema: schemas.length > 1 ? { anyOf: schemas, description: schemas[0].description } : schemas[0],
    };
  });
}

function fieldsOf(place, fields, filters) {
  // A field with a filter's name and its own description, as a backtest's `agent`, means something else.
  const isFilter = ({ name, schema }) =>
    filters.some((each) => each.name === name && each.description === schema.description);
  const takesFilters = fields.filter(isFilter).length > filters.length / 2;
  const own = fields.filter(
    (field) => !(place === 'Query' && PAGING.includes(field.name)) && !(takesFilters && isFilter(field)),
  );
  const items = own.map(({ name, required, schema }) => {
    const { type, initial, meaning } = describeKey(schema, required);
    const facts = [type, required ? initial : initial && `default ${initial}`].filter(Boolean).join('; ');
    return `- ${code(name)} (${facts})${meaning && `: ${meaning}`}`;
  });
  if (takesFilters) items.unshift('- The [filters](api.md#filters) that choose runs.');
  return items.length > 0 && [`${place}:`, items.join('\n')];
}
