import { type ExecutionContext, applyDecorators, createParamDecorator } from '@nestjs/common';
import { RouteConfig } from '@nestjs/platform-fastify';
import { ApiExtension, ApiSecurity } from '@nestjs/swagger';
import type { FastifyInstance, FastifyRequest } from 'fastify';
import { Refusal } from '../../domain/refusal.js';
import type { Role } from '../../domain/tenancy.js';
import { type Caller, type Credential, credentialOf, holderOf, requireRole } from '../../kernel/index.js';
import type { Db } from '../../platform/store/tables.js';

declare module 'fastify' {
  interface FastifyContextConfig {
    isPublic?: boolean;
    /** Its body is left as the bytes that were signed. */
    isSigned?: boolean;
    /** With `any`, the handler asks for a role, as that depends on the body. */
    role?: Role | 'any';
  }
  interface FastifyRequest {
    caller?: Caller;
    credential?: Credential;
  }
}

// A route with none of these marks is for admins alone.
export const Public = () => applyDecorators(RouteConfig({ isPublic: true }), ApiSecurity({}));
export const Signed = () => applyDecorators(RouteConfig({ isPublic: true, isSigned: true }), ApiSecurity({}));
export const Needs = (role: Role) => applyDecorators(RouteConfig({ role }), ApiExtension('x-role', role));

export const Who = createParamDecorator(
  (_data: unknown, context: ExecutionContext) => context.switchToHttp().getRequest<FastifyRequest>().caller,
);

export const Presented = createParamDecorator(
  (_data: unknown, context: ExecutionContext) =>
    context.switchToHttp().getRequest<FastifyRequest>().credential,
);

/** A hook and not a guard: it runs before a body is read, and for routes that Nest does not own. */
export function requireKey(fastify: FastifyInstance, db: Db, rootKey: string): void {
  fastify.addHook('onRequest', async (request) => {
    const { isPublic, role = 'admin' } = request.routeOptions.config;
    if (isPublic) return;
    const key = /^bearer +(\S.*)$/i.exec(request.headers.authorization ?? '')?.[1];
    if (key === undefined)
      throw new Refusal('unauthorized', 'Send an API key as "Authorization: Bearer KEY".');
    request.credential = await credentialOf(db, key);
    request.caller = await holderOf(db, rootKey, request.credential.keyHash);
    if (!request.caller) throw new Refusal('unauthorized', 'The API key is not valid, or has been revoked.');
    if (!request.is404 && role !== 'any') requireRole(request.caller, role);
  });
}
