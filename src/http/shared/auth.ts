import { type ExecutionContext, applyDecorators, createParamDecorator } from '@nestjs/common';
import { RouteConfig } from '@nestjs/platform-fastify';
import { ApiExtension, ApiSecurity } from '@nestjs/swagger';
import type { FastifyInstance, FastifyRequest } from 'fastify';
import { Refusal } from '../../domain/refusal.js';
import type { Role } from '../../domain/tenancy.js';
import {
  type Caller,
  type Credential,
  type OwnedKind,
  admitToken,
  credentialOf,
  holderOf,
  isToken,
  requireOwn,
  requireRole,
} from '../../kernel/index.js';
import type { Db } from '../../platform/store/tables.js';

/**
 * How a route is open to browsers' tokens. With a kind, its `:id` must be one of the token's own. With `filtered`, its
 * handler keeps to what is the token's. Either way, the handler passes what it returns through the kernel's `show…`.
 */
type TokenAccess = OwnedKind | 'filtered';

declare module 'fastify' {
  interface FastifyContextConfig {
    isPublic?: boolean;
    /** Its body is left as the bytes that were signed. */
    isSigned?: boolean;
    /** With `any`, the handler asks for a role, as that depends on the body. */
    role?: Role | 'any';
    token?: TokenAccess;
    /** Its handler has its own way to tell a repeated request, so its reply is not kept for one. */
    dedupesItself?: boolean;
  }
  interface FastifyRequest {
    caller?: Caller;
    credential?: Credential;
  }
}

// A route with none of these marks is for admins alone, and no route takes a token unless it says so.
export const Public = () => applyDecorators(RouteConfig({ isPublic: true }), ApiSecurity({}));
export const Signed = () => applyDecorators(RouteConfig({ isPublic: true, isSigned: true }), ApiSecurity({}));
export const Needs = (
  role: Role,
  { token, dedupesItself }: { token?: TokenAccess; dedupesItself?: boolean } = {},
) =>
  applyDecorators(
    RouteConfig({ role, token, dedupesItself }),
    ApiExtension('x-role', role),
    ...(token ? [ApiExtension('x-takes-tokens', true)] : []),
  );

export const Who = createParamDecorator(
  (_data: unknown, context: ExecutionContext) => context.switchToHttp().getRequest<FastifyRequest>().caller,
);

export const Presented = createParamDecorator(
  (_data: unknown, context: ExecutionContext) =>
    context.switchToHttp().getRequest<FastifyRequest>().credential,
);

/** Whether it comes from a known caller, by a method that may change something. */
export function isChanging({ caller, method }: FastifyRequest): boolean {
  return caller !== undefined && ['POST', 'PUT', 'PATCH', 'DELETE'].includes(method);
}

/** A hook and not a guard: it runs before a body is read, and for routes that Nest does not own. */
export function requireKey(fastify: FastifyInstance, db: Db, rootKey: string): void {
  fastify.addHook('onRequest', async (request) => {
    const { isPublic, role = 'admin' } = request.routeOptions.config;
    if (isPublic) return;
    const key = /^bearer +(\S.*)$/i.exec(request.headers.authorization ?? '')?.[1];
    if (key === undefined)
      throw new Refusal('unauthorized', 'Send an API key as "Authorization: Bearer KEY".');
    if (isToken(key)) {
      request.caller = await admitToken(db, rootKey, key);
      return requireOpenTo(db, request.caller, request);
    }
    request.credential = await credentialOf(db, key);
    request.caller = await holderOf(db, rootKey, request.credential.keyHash);
    if (!request.caller) throw new Refusal('unauthorized', 'The API key is not valid, or has been revoked.');
    if (!request.is404 && role !== 'any') requireRole(request.caller, role);
  });
}

async function requireOpenTo(db: Db, holder: Caller, request: FastifyRequest): Promise<void> {
  const { token: access } = request.routeOptions.config;
  if (request.is404 || access === 'filtered') return;
  if (!access) throw new Refusal('forbidden', 'This needs an API key, and not a browser’s token.');
  await requireOwn(db, holder, access, (request.params as { id: string }).id);
}
