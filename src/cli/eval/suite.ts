import { z } from 'zod';
import { ConfigError, readYaml } from '../../app/config/file.js';
import { JsonObject } from '../../domain/json.js';
import { compileSchema } from '../../domain/json-schema.js';
import { REDACTED } from '../../domain/redaction.js';
import { check } from '../../domain/refusal.js';
import { Submission, ToolName } from '../../domain/run.js';
import { Duration } from '../../domain/scalars.js';
import { messageOf } from '../../domain/text.js';

/** A fault in a check should be found before any money is spent. */
const compiling =
  <T>(compile: (value: T) => unknown) =>
  (value: T, context: z.RefinementCtx) => {
    try {
      compile(value);
    } catch (error) {
      context.addIssue(messageOf(error));
    }
  };

/** YAML reads `contains: 42` as a number. */
const Text = z.union([z.string().min(1), z.number().transform(String)]);

const ToolCalls = z.strictObject({ tool: ToolName, arguments: JsonObject.optional() });
const CountedCalls = ToolCalls.extend({ times: z.int().min(0).optional() });
export type CallPattern = z.infer<typeof CountedCalls>;

/** A tool's name alone stands for any call of it. */
const orName = <Pattern extends z.ZodType>(pattern: Pattern) =>
  z.preprocess((value) => (typeof value === 'string' ? { tool: value } : value), pattern);

const KINDS = {
  contains: Text,
  not_contains: Text,
  equals: z.json(),
  matches: z.string().superRefine(compiling((pattern) => new RegExp(pattern))),
  schema: JsonObject.superRefine(compiling(compileSchema)),
  command: z.string().min(1),
  rubric: z.string().min(1),
  called: orName(CountedCalls),
  not_called: orName(ToolCalls),
};

const Check = z
  .strictObject({ ...KINDS, files: z.record(z.string(), z.string()) })
  .partial()
  .refine(
    (given) => Object.keys(KINDS).filter((kind) => kind in given).length === 1,
    `expected exactly one of: ${Object.keys(KINDS).join(', ')}`,
  )
  .refine(({ files, command }) => !files || command, '`files` goes with `command`');
export type Check = z.infer<typeof Check>;
export type WrittenCheck = z.input<typeof Check>;

/** Settings that the suite can give for all tasks, and a task for itself. */
const Terms = Submission.pick({
  agent: true,
  instructions: true,
  tools: true,
  budget: true,
  context: true,
  mode: true,
  output_schema: true,
  setup: true,
  files: true,
  rehearse: true,
})
  .extend({
    workdir: z.string(),
    timeout: Duration,
    approvals: z.enum(['approve', 'deny']),
    answer: z.string(),
  })
  .partial();

const Task = Terms.extend({ name: Text, input: Submission.shape.input, checks: z.array(Check).min(1) });
export type Task = z.infer<typeof Task>;
export type WrittenTask = z.input<typeof Task>;

export function hasMaskedContext({ context = {} }: Pick<Task, 'context'>): boolean {
  return JSON.stringify(context).includes(REDACTED);
}

const Suite = Terms.extend({
  models: z.array(z.string().min(1)).default([]),
  judge: z.string().min(1).optional(),
  repeat: z.int().min(1).max(1000).default(1),
  tasks: z.array(Task).min(1),
}).superRefine(({ tasks, judge }, context) => {
  const seen = new Set<string>();
  for (const [index, { name }] of tasks.entries()) {
    const path = ['tasks', index, 'name'];
    if (seen.has(name)) context.addIssue({ code: 'custom', path, message: `"${name}" is used twice` });
    seen.add(name);
  }
  if (!judge && tasks.some(({ checks }) => checks.some(({ rubric }) => rubric)))
    context.addIssue({ code: 'custom', path: ['judge'], message: 'a rubric needs a model to judge it' });
});

export type Suite = Pick<z.infer<typeof Suite>, 'models' | 'judge' | 'repeat' | 'tasks'>;

export async function readSuite(path: string): Promise<Suite> {
  return parseSuite(path, await readYaml(path));
}

/** Each task inherits the suite's settings that it does not set itself. */
export function parseSuite(path: string, data: unknown): Suite {
  const checked = check(Suite, data);
  if (!checked.ok) throw new ConfigError(path, checked.errors);
  const { models, judge, repeat, tasks, ...terms } = checked.value;
  return { models, judge, repeat, tasks: tasks.map((task) => ({ ...terms, ...task })) };
}
