import type { JsonObject } from '../../domain/json.js';
import { type HttpRequest, escapeForHeader } from '../../tools/http-tool.js';
import type { Snapshot } from '../../workspace/snapshot.js';
import { bodyOf } from './body.js';
import { type ParameterRecipe, type Recipe, kindOf } from './recipe.js';
import { contentOf, encodeField, expand, fieldsOf, percentEncode } from './styles.js';

/** What the config sets. No argument can take its place. */
interface Fixed {
  base: URL;
  headers: Record<string, string>;
  query: Record<string, string>;
}

type Given = ParameterRecipe & { value: unknown };

/** `files` are the workspace's, for a recipe that can upload them. */
export async function requestOf(
  recipe: Recipe,
  args: JsonObject,
  fixed: Fixed,
  files?: Snapshot,
): Promise<HttpRequest> {
  const given = (where: string): Given[] =>
    recipe.parameters
      .filter(({ argument, in: place }) => place === where && Object.hasOwn(args, argument))
      .map((parameter) => ({ ...parameter, value: args[parameter.argument] }))
      .filter(({ value }) => value !== null);

  // Some documents tell operations on one path apart by a fragment, or by a query that must be sent.
  const [path = '', ownQuery = ''] = recipe.path.replace(/#.*/, '').split('?');
  const url = new URL(fixed.base);
  url.pathname = url.pathname.replace(/\/$/, '') + fillPath(path, given('path'));
  url.search = queryOf(ownQuery, given('query'), fixed);

  const { body, headers: ofBody } = (await bodyOf(recipe, args.body, files)) ?? {};
  const headers = {
    accept: 'application/json, */*;q=0.5',
    'user-agent': 'Perdure',
    ...Object.fromEntries(given('header').map((each) => [each.name.toLowerCase(), headerOf(each)])),
    ...ofBody,
    ...fixed.headers,
  };
  return { method: recipe.method, url, headers, body };
}

/** With an empty value or a segment of dots, it would be the path of another operation. */
function fillPath(template: string, given: Given[]): string {
  const path = template.replace(/\{([^}]*)\}/g, (_whole, name: string) => {
    const parameter = given.find((each) => each.name === name);
    const text = parameter ? expand(parameter, parameter.value, percentEncode) : '';
    if (text === '') throw new Error(`${name} cannot be empty.`);
    return text;
  });
  const dots = path.split('/').find((segment) => segment === '.' || segment === '..');
  if (dots) throw new Error(`"${dots}" cannot stand in a URL.`);
  return path;
}

function queryOf(ownQuery: string, given: Given[], { base, query }: Fixed): string {
  const asked = given.flatMap(({ name, value, contentType, ...encoding }) =>
    fieldsOf(name, contentType ? contentOf(value, contentType) : value, encoding)
      // The keys of an exploded object are the model's own.
      .filter((field) => !Object.hasOwn(query, field.name) && !base.searchParams.has(field.name))
      .map((field) => encodeField(field, encoding)),
  );
  const nameOf = (pair: string) => [...new URLSearchParams(pair).keys()][0] ?? '';
  const written = [
    ...base.search.slice(1).split('&'),
    ...ownQuery
      .split('&')
      .filter((pair) => !pair.includes('{') && !given.some(({ name }) => name === nameOf(pair))),
  ].filter((pair) => pair && !Object.hasOwn(query, nameOf(pair)));
  const bound = Object.entries(query).map(([name, value]) => encodeField({ name, values: [value] }));
  return [...written, ...asked, ...bound].join('&');
}

function headerOf(parameter: Given): string {
  const isJson = parameter.contentType && kindOf(parameter.contentType) === 'json';
  return expand(parameter, parameter.value, isJson ? escapeJson : escapeForHeader);
}

/** JSON has its own escapes for what a header cannot hold, and its reader would not undo any others. */
function escapeJson(json: string): string {
  return json.replace(/[^ -~]/g, (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, '0')}`);
}
