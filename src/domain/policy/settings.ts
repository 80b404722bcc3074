import { z } from 'zod';
import { compileSchema } from '../json-schema.js';
import { JsonObject } from '../json.js';
import { Duration, Name } from '../scalars.js';
import { messageOf } from '../text.js';
import { requireKnownKeywords } from './conditions.js';
import { wordsOf } from './shell.js';

const Target = z
  .string()
  .refine(
    (target) =>
      /^[\w-]*\*$|^[\w-]+$|^[\w-]+__[^*]+\*?$/.test(target) ||
      (target.startsWith('shell:') && wordsOf(target.slice('shell:'.length))?.length),
    'expected a tool’s name, or "shell:" and the leading words of a command',
  );

export const Schema = JsonObject.superRefine((schema, context) => {
  try {
    compileSchema(schema);
    requireKnownKeywords(schema);
  } catch (error) {
    context.addIssue({ code: 'custom', message: messageOf(error) });
  }
});

const When = z.record(z.string(), Schema);

function rules<Rule extends z.ZodType>(rule: Rule) {
  return z
    .array(z.preprocess((value) => (typeof value === 'string' ? { tool: value } : value), rule))
    .default([]);
}

const PlainRule = z.strictObject({ tool: Target, when: When.optional() });
const AskRule = PlainRule.extend({ approvers: z.array(Name).min(1).optional() });
export type Rule = z.infer<typeof AskRule>;

export const ApprovalSettings = z.strictObject({
  policy: z.enum(['auto', 'gated', 'strict', 'manual', 'smart', 'deny_mutations']).default('gated'),
  allow: rules(PlainRule),
  deny: rules(PlainRule),
  ask: rules(AskRule),
  timeout: Duration.optional(),
  batch: z.boolean().default(false),
  /** The model that rates calls under `smart`. Default: the agent's own. */
  judge: z.string().optional(),
  /** The key that submitted a run cannot decide its calls. */
  separate_approver: z.boolean().default(false),
});
export type ApprovalSettings = z.infer<typeof ApprovalSettings>;

/** Tools that it does not name can be called at any time, and do not move it on. */
export const ToolGraph = z.strictObject({
  start: z.array(z.string()).min(1),
  next: z.record(z.string(), z.array(z.string())).default({}),
});
export type ToolGraph = z.infer<typeof ToolGraph>;
