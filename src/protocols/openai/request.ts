import { z } from 'zod';
import { JsonObject } from '../../domain/json.js';
import { Submission } from '../../domain/run.js';

const Part = z.discriminatedUnion(
  'type',
  [
    z.object({ type: z.literal('text'), text: z.string() }),
    z.object({ type: z.literal('refusal'), refusal: z.string() }),
    z.object({ type: z.literal('image_url'), image_url: z.object({ url: z.string() }) }),
    z.object({
      type: z.literal('file'),
      file: z.object({
        filename: z.string(),
        file_data: z.string('required, as there is no store of files for a file_id to name'),
      }),
    }),
  ],
  'expected a part of the type "text", "image_url" or "file"',
);

const ChatMessage = z.object({
  role: z.enum(['system', 'developer', 'user', 'assistant', 'tool', 'function']),
  content: z
    .preprocess(
      (content) => (typeof content === 'string' ? [{ type: 'text', text: content }] : content),
      z.array(Part, 'expected text, or a list of parts').nullish(),
    )
    .describe('Text, or a list of parts'),
  tool_calls: z
    .array(z.object({ function: z.object({ name: z.string(), arguments: z.string() }).optional() }))
    .nullish(),
});
export type ChatMessage = z.infer<typeof ChatMessage>;

const ResponseFormat = z.discriminatedUnion('type', [
  z.object({ type: z.literal('text') }),
  z.object({ type: z.literal('json_object') }),
  z.object({ type: z.literal('json_schema'), json_schema: z.object({ schema: JsonObject.optional() }) }),
]);

const EndUser = z
  .union([z.string(), z.int()], 'expected text that names the end user')
  .nullish()
  .describe('Names the end user, whose notes are kept apart from those of others');

const OWN_TOOLS = 'an agent calls its own tools, and never one of the client’s';

/** Other fields are dropped: front ends send sampling settings unasked, and those are the agent's affair. */
export const ChatRequest = z.object({
  model: Submission.shape.agent.describe('The name of an agent'),
  messages: z.array(ChatMessage).min(1).max(10_000),
  stream: z.boolean().nullish(),
  stream_options: z.object({ include_usage: z.boolean().nullish() }).nullish(),
  response_format: ResponseFormat.nullish(),
  n: z.literal(1, 'a run has one answer, so only 1 is possible').nullish(),
  tool_choice: z.enum(['auto', 'none'], OWN_TOOLS).nullish(),
  function_call: z.enum(['auto', 'none'], OWN_TOOLS).nullish(),
  modalities: z.array(z.literal('text', 'only "text" is possible')).nullish(),
  metadata: Submission.shape.metadata.nullable(),
  user: EndUser,
  safety_identifier: EndUser,
  thread_id: Submission.shape.thread_id.describe('Continues that thread, in place of the earlier messages'),
  context: Submission.shape.context,
  budget: Submission.shape.budget,
  wait: z
    .number()
    .min(0)
    .max(86_400)
    .default(30)
    .describe('Without `stream`: for how many seconds to hold on while the run waits for a person'),
});
export type ChatRequest = z.infer<typeof ChatRequest>;
