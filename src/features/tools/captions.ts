// The settings `show` and `preview`, which tell an approver what a call's arguments do not.
import type { HttpSource } from '../../domain/definition.js';
import { type JsonObject, isJsonObject } from '../../domain/json.js';
import { REDACTED } from '../../domain/redaction.js';
import {
  type Lookup,
  type Placeholder,
  contextPathsOf,
  contextValue,
  fillText,
  fillValue,
  placeholdersIn,
  referenceOf,
  secretsIn,
} from '../../domain/template.js';
import { knownNames } from '../../domain/text.js';

export function shownOfContext(paths: string[], context: JsonObject): JsonObject {
  return Object.fromEntries(paths.map((path) => [path, contextValue(context, path) ?? null]));
}

export function captionOfHttp(
  { bind, show = [], preview }: HttpSource,
  args: JsonObject,
  context: JsonObject,
) {
  const lookup: Lookup = (found) =>
    found.kind === 'secret' ? REDACTED : contextValue({ arguments: args, context }, referenceOf(found));
  const valueOf = (name: string) =>
    Object.hasOwn(bind, name) ? fillValue(bind[name], lookup) : contextValue(context, name);
  return {
    shown: Object.fromEntries(show.map((name) => [name, valueOf(name) ?? null])),
    preview: preview && fillText(preview, (found) => lookup(found) ?? '(not given)'),
  };
}

export function faultOfShow(source: HttpSource): string | undefined {
  const { bind, show = [] } = source;
  const known = new Set([...Object.keys(bind), ...contextPathsOf(source)]);
  const unknown = show.find((name) => !known.has(name));
  if (unknown !== undefined)
    return `"${unknown}" is neither under \`bind\` nor a key of the context that the tool uses ${knownNames(known)}`;
  const secret = show.find((name) => secretsIn(bind[name]).length > 0);
  return secret && `"${secret}" holds a secret, which cannot be shown`;
}

export function faultOfPreview(template: string | undefined, { properties }: JsonObject): string | undefined {
  const names = Object.keys(isJsonObject(properties) ? properties : {});
  const faultOf = (found: Placeholder) => {
    const reference = referenceOf(found);
    const [scope, name] = reference.split('.');
    if (found.kind === 'context') return undefined;
    if (scope !== 'arguments' || !name)
      return `cannot fill in \${${reference}}; write \${arguments.NAME} or \${context.KEY}`;
    return names.includes(name) ? undefined : `the tool has no argument "${name}" ${knownNames(names)}`;
  };
  return placeholdersIn(template).map(faultOf).find(Boolean);
}
