import {
  type ArgumentMetadata,
  type ExecutionContext,
  HttpCode,
  type PipeTransform,
  type Type,
  applyDecorators,
  createParamDecorator,
} from '@nestjs/common';
import { ApiOperation, ApiResponse } from '@nestjs/swagger';
import type { FastifyRequest } from 'fastify';
import { createZodDto } from 'nestjs-zod';
import { z } from 'zod';
import { OrdinalPageQuery } from '../../domain/page.js';
import { Refusal, check } from '../../domain/refusal.js';

/** The base of a class that names a schema, for Nest's validation and for the OpenAPI document. */
export const dto = createZodDto;

export class OrdinalPageQueryDto extends dto(OrdinalPageQuery) {}

/** Describes a route, and sets its status. One that `returns` nothing answers 204. */
export function Operation(
  about: string | { summary: string; description: string },
  returns?: Type,
  status = returns ? 200 : 204,
) {
  const words = typeof about === 'string' ? { summary: about } : about;
  return applyDecorators(HttpCode(status), ApiOperation(words), ApiResponse({ status, type: returns }));
}

export function parseOrRefuse<T>(schema: z.ZodType<T>, input: unknown, field?: string): T {
  const checked = check(schema, input);
  if (checked.ok) return checked.value;
  throw Refusal.ofFields(checked.errors.map((error) => ({ ...error, field: field ?? error.field })));
}

/** Parses each body and query that is declared as a `dto` class. */
export class DtoPipe implements PipeTransform {
  transform(value: unknown, { metatype, type }: ArgumentMetadata): unknown {
    const schema = (metatype as { schema?: z.ZodType } | undefined)?.schema;
    if (!schema) return value;
    return parseOrRefuse(
      schema,
      type === 'query' ? nestLabels(value as object) : value === undefined ? {} : value,
    );
  }
}

/** `metadata.team=a` and `metadata[team]=a` both become `{ metadata: { team: 'a' } }`. */
function nestLabels(query: object): object {
  const flat: [string, unknown][] = [];
  const labels: [string, unknown][] = [];
  for (const [key, value] of Object.entries(query)) {
    const [, dotted, bracketed] = /^metadata(?:\.(.*)|\[(.*)\])$/s.exec(key) ?? [];
    const label = dotted ?? bracketed;
    if (label === undefined) flat.push([key, value]);
    else labels.push([label, value]);
  }
  return Object.fromEntries(labels.length > 0 ? [...flat, ['metadata', Object.fromEntries(labels)]] : flat);
}

const IdempotencyKeyHeader = z.string().min(1).max(255).optional();

export const idempotencyKeyOf = ({ headers }: FastifyRequest) =>
  parseOrRefuse(IdempotencyKeyHeader, headers['idempotency-key'], 'Idempotency-Key');

/** For a route that is marked with `dedupesItself`. */
export const IdempotencyKey = createParamDecorator((_data: unknown, context: ExecutionContext) =>
  idempotencyKeyOf(context.switchToHttp().getRequest<FastifyRequest>()),
);

export const MAX_BODY_BYTES = 8 * 1024 * 1024;
