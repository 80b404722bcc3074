// Compares what two runs did outside themselves.
import stringify from 'safe-stable-stringify';
import type { Action } from './backtest.js';
import { isJsonObject } from './json-object.js';
import type { JsonObject } from './json.js';

/** `given` is what the tool's schema parsed into the arguments. */
export type MadeAction = Action & { given?: JsonObject | null };

/** The same call, made with other arguments. */
export interface ChangedAction {
  tool: string;
  before: JsonObject;
  after: JsonObject;
}

/**
 * The actions that only one of two runs made, in whatever order. One that is made twice counts twice. `ignore` names
 * tools, and arguments as `tool.argument`, that are left out of the comparison.
 */
export function diffActions(
  before: MadeAction[],
  after: MadeAction[],
  ignore: string[] = [],
): { added: Action[]; removed: Action[] } {
  const isCompared = ({ tool }: Action) => !ignore.includes(tool);
  let [removed, added] = [before.filter(isCompared), after.filter(isCompared)];
  // A default may be the time or a random id, so calls that were given alike are the same too.
  for (const formOf of [
    (each: MadeAction) => each.arguments,
    (each: MadeAction) => each.given ?? each.arguments,
  ]) {
    const keyOf = (each: MadeAction) =>
      stringify([each.tool, withoutIgnored(formOf(each), each.tool, ignore)]);
    [removed, added] = [without(removed, added, keyOf), without(added, removed, keyOf)];
  }
  const plain = ({ tool, arguments: args }: Action) => ({ tool, arguments: args });
  return { added: added.map(plain), removed: removed.map(plain) };
}

function without<Item>(items: Item[], others: Item[], keyOf: (item: Item) => string): Item[] {
  const left = new Map<string, number>();
  for (const key of others.map(keyOf)) left.set(key, (left.get(key) ?? 0) + 1);
  return items.filter((item) => {
    const key = keyOf(item);
    const count = left.get(key) ?? 0;
    left.set(key, count - 1);
    return count <= 0;
  });
}

function withoutIgnored(value: unknown, path: string, ignore: string[]): unknown {
  if (!ignore.some((each) => each.startsWith(`${path}.`))) return value;
  if (Array.isArray(value)) return value.map((item) => withoutIgnored(item, path, ignore));
  if (!isJsonObject(value)) return value;
  const kept = Object.entries(value).filter(([name]) => !ignore.includes(`${path}.${name}`));
  return Object.fromEntries(
    kept.map(([name, each]) => [name, withoutIgnored(each, `${path}.${name}`, ignore)]),
  );
}

/** Pairs each removed action with an added one of the same tool, in order, as people read such a difference. */
export function pairActions(actions: { added: Action[]; removed: Action[] }): {
  added: Action[];
  removed: Action[];
  changed: ChangedAction[];
} {
  const added = [...actions.added];
  const [removed, changed]: [Action[], ChangedAction[]] = [[], []];
  for (const action of actions.removed) {
    const at = added.findIndex(({ tool }) => tool === action.tool);
    const [twin] = at < 0 ? [] : added.splice(at, 1);
    if (twin) changed.push({ tool: action.tool, before: action.arguments, after: twin.arguments });
    else removed.push(action);
  }
  return { added, removed, changed };
}
