// The forms of the planner's answers. Each has a Zod shape, which holds every bound, and a short JSON Schema for the
// model. That names a task's fields once and leaves the tasks below it open, since not every provider takes a `$ref`.
import { z } from 'zod';
import type { JsonObject } from '../../../domain/json.js';
import type { Bounds, Draft, Edit } from './tree.js';

interface Form<T> {
  shape: z.ZodType<T>;
  schema: JsonObject;
}

/** What to do about a failed attempt: another approach, another check, both or neither. */
export interface Remedy {
  approach?: string | null;
  subtasks?: Draft[] | null;
  check?: string | null;
  /** Why the earlier check was wrong. */
  reason?: string | null;
}

const TEXT = { type: 'string' };
const orNull = (schema: JsonObject) => ({ anyOf: [schema, { type: 'null' }] });
const listOf = (items: JsonObject) => ({ type: 'array', items });
const objectOf = (properties: JsonObject, ...required: string[]) => ({
  type: 'object',
  properties,
  ...(required.length > 0 && { required }),
});

const Command = z.string().regex(/\S/, 'must not be blank');

export function planForm(bounds: Bounds): Form<Draft> {
  return { shape: draftShape(bounds, bounds.max_depth), schema: draftSchema(bounds, bounds.max_depth) };
}

export function editsForm(bounds: Bounds): Form<{ edits: Edit[] }> {
  const ops = ['split', 'add', 'drop'] as const;
  const edit = z.object({
    op: z.enum(ops),
    id: z.string(),
    subtasks: draftsShape(bounds, bounds.max_depth).nullish(),
    before: z.string().nullish(),
  });
  const fields = {
    op: { ...TEXT, enum: ops },
    id: TEXT,
    subtasks: orNull(listOf(draftSchema(bounds, bounds.max_depth - 1))),
    before: orNull(TEXT),
  };
  return {
    shape: z.object({ edits: z.array(edit) }),
    schema: objectOf({ edits: listOf(objectOf(fields, 'op', 'id')) }, 'edits'),
  };
}

/** `levels` is how many the plan has room for below the task. The model is shown only what it may give. */
export function remedyForm(
  bounds: Bounds,
  { levels, mayRetry, mayChangeCheck }: { levels: number; mayRetry: boolean; mayChangeCheck: boolean },
): Form<Remedy> {
  const subtasks = levels > 0 ? draftsShape(bounds, levels) : draftsShape({ ...bounds, max_width: 0 }, 1);
  const shape = z.object({
    ...(mayRetry && { approach: z.string().nullish(), subtasks: subtasks.nullish() }),
    ...(mayChangeCheck && { check: Command.nullish(), reason: z.string().nullish() }),
  });
  const fields = {
    ...(mayChangeCheck && { reason: orNull(TEXT), check: orNull(TEXT) }),
    ...(mayRetry && { approach: orNull(TEXT) }),
    ...(mayRetry && levels > 0 && { subtasks: orNull(listOf(draftSchema(bounds, levels - 1))) }),
  };
  return { shape: shape as z.ZodType<Remedy>, schema: objectOf(fields) };
}

function draftSchema(bounds: Bounds, levelsBelow: number): JsonObject {
  const below = { type: 'object', additionalProperties: true, description: 'A task with these same fields' };
  const fields = {
    goal: TEXT,
    milestone: { ...TEXT, description: 'What will be true, and can be checked, once it is done' },
    ...(bounds.canRunCommands && { check: orNull(TEXT) }),
    ...(bounds.agents.length > 1 && { agent: orNull({ ...TEXT, enum: bounds.agents }) }),
    ...(levelsBelow > 0 && { subtasks: orNull(listOf(below)) }),
  };
  return objectOf(fields, 'goal', 'milestone');
}

function draftShape(bounds: Bounds, levelsBelow: number): z.ZodType<Draft> {
  // The model sees one form for every level, so it may well give the lowest an empty list.
  const none = z.array(z.unknown()).max(0, `the plan may be ${bounds.max_depth} levels deep`);
  return z.strictObject({
    goal: z.string().min(1),
    milestone: z.string().min(1),
    check: (bounds.canRunCommands ? z.string().min(1) : z.null('the agent has no shell to run it')).nullish(),
    agent: z.enum(bounds.agents).nullish(),
    subtasks: (levelsBelow > 0 ? draftsShape(bounds, levelsBelow) : none).nullish(),
  }) as z.ZodType<Draft>;
}

function draftsShape(bounds: Bounds, levels: number): z.ZodType<Draft[]> {
  return z.array(draftShape(bounds, levels - 1)).max(bounds.max_width);
}
