import { z } from 'zod';
import { JsonObject, isJsonObject } from '../../../domain/json.js';
import { Schema } from '../../../domain/policy/rules.js';
import { check } from '../../../domain/refusal.js';
import { Name } from '../../../domain/scalars.js';
import { writtenAs } from '../../../domain/written.js';

/** References, each with a JSON Schema that its value must fit, or a plain value that it must equal. */
export const Condition = z
  .record(
    z.string(),
    writtenAs(
      z.unknown(),
      z.preprocess((value) => (isJsonObject(value) ? value : { const: value }), Schema),
    ),
  )
  .refine((tests) => Object.keys(tests).length > 0, 'give at least one reference to test');
export type Condition = z.infer<typeof Condition>;

const Text = z.string().min(1);
const answer = { output_schema: JsonObject.optional(), max_usd: z.number().positive().optional() };

const CALLS = {
  agent: z.strictObject({ agent: Name, task: Text.default('${input}'), ...answer }),
  prompt: z.strictObject({ prompt: Text, ...answer }),
  tool: z.strictObject({ tool: Name, arguments: JsonObject.default({}) }),
  approve: z.strictObject({
    approve: Text,
    value: z.unknown().optional(),
    approvers: z.array(Name).min(1).optional(),
  }),
  ask: z.strictObject({ ask: Text }),
};
export type Call = z.infer<(typeof CALLS)[keyof typeof CALLS]>;
export type Check = Call | { when: Condition };

interface Common {
  id: string;
  when?: Condition;
  unless?: Condition;
}
export type CallStep = Common & Call & { on_error: 'fail' | 'continue' };
export type MapStep = Common & { map: string | unknown[]; concurrency: number; steps: Step[] };
export type RetryStep = Common & { retry_until: Check; max_attempts: number; steps: Step[] };
export type Step =
  CallStep | MapStep | RetryStep | (Common & ({ parallel: Record<string, Step[]> } | { steps: Step[] }));

/** A union would report the faults of every kind. The key that names the kind says which one is meant. */
function byKind<T>(kinds: () => Record<string, z.ZodType>): z.ZodType<T> {
  return JsonObject.transform((value, context) => {
    const all = kinds();
    const schema = Object.entries(all).find(([key]) => key in value)?.[1];
    const checked = schema && check(schema, value);
    if (checked?.ok) return checked.value;
    for (const { field, message } of checked?.errors ?? [
      { field: '', message: `expected one of the keys ${Object.keys(all).join(', ')}` },
    ])
      context.addIssue({
        code: 'custom',
        message,
        path: field.match(/[^.[\]"]+/g)?.map((part) => (/^\d+$/.test(part) ? Number(part) : part)) ?? [],
      });
    return z.NEVER;
  }) as z.ZodType<T>;
}

const common = { id: Name, when: Condition.optional(), unless: Condition.optional() };
const Check = byKind<Check>(() => ({
  agent: CALLS.agent,
  prompt: CALLS.prompt,
  tool: CALLS.tool,
  approve: CALLS.approve,
  when: z.strictObject({ when: Condition }),
}));
const Steps: z.ZodType<Step[]> = z.array(byKind<Step>(() => KINDS)).min(1);

const KINDS: Record<string, z.ZodType> = {
  ...Object.fromEntries(
    Object.entries(CALLS).map(([kind, call]) => [
      kind,
      z.strictObject({ ...common, ...call.shape, on_error: z.enum(['fail', 'continue']).default('fail') }),
    ]),
  ),
  map: z.strictObject({
    ...common,
    map: z.union(
      [z.string().regex(/^\$\{[^}]*\}$/), z.array(z.unknown())],
      'expected a list, or a reference to one such as "${steps.find}"',
    ),
    concurrency: z.int().min(1).max(100).default(4),
    steps: Steps,
  }),
  retry_until: z.strictObject({
    ...common,
    retry_until: Check,
    max_attempts: z.int().min(1).max(100).default(5),
    steps: Steps,
  }),
  parallel: z.strictObject({ ...common, parallel: z.record(Name, Steps) }),
  steps: z.strictObject({ ...common, steps: Steps }),
};

export const PipelineShape = z.strictObject({
  steps: Steps,
  /** Default: the output of the last step that ran. */
  output: z.unknown().optional(),
});
export type Pipeline = z.infer<typeof PipelineShape>;
