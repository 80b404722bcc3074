import { ConverseStreamCommand } from '@aws-sdk/client-bedrock-runtime';
import { z } from 'zod';
import { messageOf } from '../../domain/text.js';
import { type Meter, attempt } from '../attempt.js';
import { classifyError } from '../failures.js';
import type { Adapter, Connection, ModelCall, ModelFailure } from '../provider.js';
import { requireContentType, requireJson } from '../transport.js';
import { createClient } from './client.js';
import { ReplyBuilder } from './reply-builder.js';
import { buildRequest } from './request.js';

export { buildRequest };

const Answer = z.object({ statusCode: z.int(), headers: z.record(z.string(), z.string()) });

/** How far the request got. The SDK's errors do not say. */
interface Progress {
  isSigned: boolean;
  answer?: z.infer<typeof Answer>;
}

/** For an exception inside a stream, which has no status of its own. */
const STATUS_BY_EXCEPTION = new Map([
  ['validationexception', 400],
  ['throttlingexception', 429],
  ['internalserverexception', 500],
  ['modelstreamerrorexception', 500],
  ['modeltimeoutexception', 408],
  ['serviceunavailableexception', 503],
]);

/** Bedrock reports all of these under statuses that mean something else. */
const FINAL_CODES: [RegExp, string][] = [
  [
    /input is too long|too many (input tokens|total text bytes)|exceed context limit|input tokens exceeded/i,
    'context_overflow',
  ],
  [/too many tokens per day|ServiceQuotaExceeded|INVALID_PAYMENT_INSTRUMENT/i, 'provider_quota'],
  [/model identifier is invalid|on-demand throughput isn.t supported/i, 'model_not_found'],
  [/invalid sequence as part of ToolUse/i, 'bad_tool_call'],
];

/** Amazon Bedrock's Converse. */
export const complete: Adapter = (connection, call) => {
  const progress: Progress = { isSigned: false };
  return attempt(connection, call, {
    events: (meter) => requireJson(events(connection, call, meter, progress)),
    reader: new ReplyBuilder(call),
    classify: (error) => classify(error, progress),
  });
};

async function* events(
  connection: Connection,
  call: ModelCall,
  meter: Meter,
  progress: Progress,
): AsyncIterable<unknown> {
  const command = new ConverseStreamCommand(buildRequest(connection.settings, call));
  command.middlewareStack.add(
    (next) => async (request) => {
      progress.isSigned = true;
      // The SDK may swap an error for a copy, and `wasNeverSent` needs the original.
      const result = await next(request).catch((cause: unknown) => {
        throw new Error('The request failed.', { cause });
      });
      progress.answer = Answer.parse(result.response);
      const { statusCode, headers } = progress.answer;
      if (statusCode < 300) requireContentType(headers['content-type'], 'eventstream');
      return result;
    },
    { step: 'deserialize', priority: 'low' },
  );
  // The SDK leaves the connection open when its stream is abandoned.
  const hangUp = new AbortController();
  try {
    const abortSignal = AbortSignal.any([call.signal, hangUp.signal]);
    yield* (await createClient(connection, meter).send(command, { abortSignal })).stream ?? [];
  } finally {
    hangUp.abort();
  }
}

function classify(error: unknown, { isSigned, answer }: Progress): ModelFailure | undefined {
  const name = z.object({ name: z.string() }).safeParse(error).data?.name ?? '';
  if (!isSigned) {
    // Anything but a lack of credentials is most likely an outage at the service that issues them.
    const isTransient = !/Credentials|Token|AccessDenied/.test(name);
    const message = `The request could not be signed: ${messageOf(error)}`;
    return { code: isTransient ? 'provider_unavailable' : 'provider_auth', message, isTransient };
  }
  const status =
    answer && answer.statusCode >= 300 ? answer.statusCode : STATUS_BY_EXCEPTION.get(name.toLowerCase());
  if (status === undefined) return undefined;

  const message = `${status} ${name}: ${messageOf(error)}`;
  const code = status === 413 ? 'context_overflow' : FINAL_CODES.find(([words]) => words.test(message))?.[1];
  if (code) return { code, message, isTransient: false };
  // 424 is a fault in the model, and not in the request.
  return classifyError({
    status: status === 424 ? 502 : status,
    labels: name,
    message,
    headers: new Headers(answer?.headers),
  });
}
