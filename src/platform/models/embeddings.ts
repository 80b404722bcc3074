import { z } from 'zod';
import type { ModelSpec } from '../../domain/definition.js';
import { describeNetworkError, wasNeverSent } from '../net/dispatcher.js';
import { classify, createClient } from './openai/client.js';
import type { Connection } from './provider.js';

/** pgvector's limit. */
const MAX_DIMENSIONS = 16_000;

const Reply = z.object({
  data: z.array(
    z.object({
      index: z.int().optional(),
      embedding: z
        .array(z.float32())
        .max(MAX_DIMENSIONS)
        .refine((vector) => vector.some(Boolean), 'a vector with no direction'),
    }),
  ),
  // Some servers report zero for every call, and that must not make a call free.
  usage: z
    .object({ prompt_tokens: z.int().min(1) })
    .optional()
    .catch(undefined),
});

type EmbeddingResult =
  | { ok: true; vectors: number[][]; inputTokens: number | undefined }
  | { ok: false; message: string; mayBeBilled: boolean };

/** One attempt at OpenAI's `POST /embeddings`. The vectors are in the order of `texts`. */
export async function requestEmbeddings(
  connection: Connection,
  model: ModelSpec,
  texts: string[],
  signal: AbortSignal,
): Promise<EmbeddingResult> {
  const failed = (what: string, mayBeBilled: boolean) =>
    ({ ok: false, message: `The embedding model "${model.name}" ${what}`, mayBeBilled }) as const;
  if (signal.aborted) return failed('was not called: the work had stopped', false);
  let body: unknown;
  try {
    body = await createClient(connection, (piece) => piece).embeddings.create(
      // Unless told, the SDK asks for base64, which not every server has.
      { ...model.params, model: model.id, input: texts, encoding_format: 'float' },
      { signal },
    );
  } catch (error) {
    const refusal = classify(error);
    if (refusal) return failed(`refused the call: ${refusal.message}`, false);
    return failed(`did not answer: ${describeNetworkError(error)}`, !wasNeverSent(error));
  }
  const reply = Reply.safeParse(body);
  if (!reply.success) return failed(`sent a malformed reply: ${reply.error.issues[0]?.message}`, true);
  const { data, usage } = reply.data;
  if (data.length !== texts.length)
    return failed(`sent ${data.length} vectors for ${texts.length} texts`, true);
  const vectors = data.sort((a, b) => (a.index ?? 0) - (b.index ?? 0)).map(({ embedding }) => embedding);
  return { ok: true, vectors, inputTokens: usage?.prompt_tokens };
}
