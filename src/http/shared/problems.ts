import { STATUS_CODES } from 'node:http';
import { type ArgumentsHost, Catch, type ExceptionFilter, HttpException } from '@nestjs/common';
import type { FastifyReply } from 'fastify';
import { z } from 'zod';
import { Refusal } from '../../domain/refusal.js';
import { cutMiddle, messageOf } from '../../domain/text.js';
import { storageFaultOf } from '../../platform/store/faults.js';
import { dto } from './dto.js';

const Problem = z.object({
  type: z.string(),
  title: z.string(),
  status: z.int(),
  code: z.string().describe('Stable, for programs to act on'),
  detail: z.string(),
  errors: z.array(z.object({ field: z.string(), message: z.string() })).optional(),
});

export type Problem = z.infer<typeof Problem>;

/** Puts a problem in another protocol's terms, if that has any for it. */
export type Reword = (problem: Problem, reply: FastifyReply) => { status: number; body: object } | undefined;

declare module 'fastify' {
  interface FastifyContextConfig {
    reword?: Reword;
  }
}

export class ProblemDto extends dto(Problem) {}

@Catch()
export class ProblemFilter implements ExceptionFilter {
  catch(error: unknown, host: ArgumentsHost): void {
    const reply = host.switchToHttp().getResponse<FastifyReply>();
    sendProblem(error, reply, reply.request.routeOptions.config.reword);
  }
}

/** What a caller may be told of an error. One that is no fault of theirs is logged. */
export function problemOf(error: unknown, reply: FastifyReply): Problem {
  const refusal = asRefusal(error);
  if (!refusal || storageFaultOf(error)) reply.log.error({ err: error }, 'a request failed');
  const status = refusal?.status ?? 500;
  return {
    type: 'about:blank',
    title: STATUS_CODES[status] ?? 'Error',
    status,
    code: refusal?.code ?? 'internal_error',
    detail: cutMiddle(
      refusal?.message ?? `The cause is in the service's log, under ${reply.request.id}.`,
      4000,
    ),
    ...(refusal?.errors.length && { errors: refusal.errors }),
  };
}

/** Every error leaves as an RFC 9457 document, unless its route rewords it. */
export function sendProblem(error: unknown, reply: FastifyReply, reword?: Reword): void {
  const problem = problemOf(error, reply);
  const { status } = problem;
  // Closing on a client that is still sending gives it a broken pipe in place of this answer.
  reply.removeHeader('connection');
  if (error instanceof Refusal && error.retryAfterS) reply.header('retry-after', error.retryAfterS);
  if (status === 401) reply.header('www-authenticate', 'Bearer');
  const reworded = reword?.(problem, reply);
  if (reworded) void reply.status(reworded.status).send(reworded.body);
  else void reply.status(status).type('application/problem+json').send(JSON.stringify(problem));
}

/** Nest and Fastify refuse some requests before any code of ours sees them. */
function asRefusal(error: unknown): Refusal | undefined {
  if (error instanceof Refusal) return error;
  const fault = storageFaultOf(error);
  if (fault) return new Refusal(fault.code, fault.publicMessage);
  const status =
    error instanceof HttpException
      ? error.getStatus()
      : (error as { statusCode?: number } | null)?.statusCode;
  if (status === undefined || status >= 500) return undefined;
  if (status === 413) return new Refusal('request_too_large', 'The body is over the limit of 8 MiB.');
  return new Refusal(status === 404 ? 'not_found' : 'unreadable_request', messageOf(error));
}
