// The SDK reads what it can of any parameters and drops the rest, so they are checked first.
import { z } from 'zod';
import { parseOrRefuse } from '../../api/validation.js';

const Id = z.string().min(1).max(200);
const historyLength = z.int().min(0).nullish();

const Part = z
  .looseObject({
    text: z.string().optional(),
    raw: z
      .string()
      .regex(/^[\w+/=\s-]*$/, 'expected base64')
      .optional(),
    url: z.string().optional(),
  })
  .refine(
    (part) => ['text', 'raw', 'url', 'data'].filter((kind) => (part[kind] ?? null) !== null).length === 1,
    'expected exactly one of "text", "raw", "url" and "data"',
  );

const Send = z.object({
  message: z.object({
    messageId: Id,
    role: z.literal(['ROLE_USER', 1], 'expected "ROLE_USER"'),
    parts: z.array(Part).min(1).max(1000),
  }),
  configuration: z.object({ historyLength, returnImmediately: z.boolean().nullish() }).nullish(),
});

const OfTask = z.object({ id: Id, historyLength });

const List = z.object({
  pageSize: z.int().min(1).max(100).nullish(),
  statusTimestampAfter: z.iso.datetime({ offset: true }).nullish(),
  historyLength,
});

const PARAMS = new Map<string, z.ZodType>([
  ['SendMessage', Send],
  ['SendStreamingMessage', Send],
  ['GetTask', OfTask],
  ['CancelTask', OfTask],
  ['SubscribeToTask', OfTask],
  ['ListTasks', List],
]);

export function requireSoundParams(method: string, params: unknown): void {
  const schema = PARAMS.get(method);
  if (schema) parseOrRefuse(schema, params ?? {});
}
