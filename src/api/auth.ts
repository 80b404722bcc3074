import { createHash, timingSafeEqual } from 'node:crypto';
import { type ExecutionContext, applyDecorators, createParamDecorator } from '@nestjs/common';
import { RouteConfig } from '@nestjs/platform-fastify';
import { ApiSecurity } from '@nestjs/swagger';
import type { FastifyInstance, FastifyRequest } from 'fastify';
import { Refusal } from '../domain/refusal.js';
import type { Caller } from '../runs/services.js';

declare module 'fastify' {
  interface FastifyContextConfig {
    isPublic?: boolean;
  }
  interface FastifyRequest {
    caller?: Caller;
  }
}

/** Every route without this mark needs a key. */
export const Public = () => applyDecorators(RouteConfig({ isPublic: true }), ApiSecurity({}));

export const Who = createParamDecorator(
  (_data: unknown, context: ExecutionContext) => context.switchToHttp().getRequest<FastifyRequest>().caller,
);

/** A hook and not a guard: it runs before a body is read, and for routes that Nest does not own. */
export function requireKey(fastify: FastifyInstance, adminKey: string): void {
  const digest = (key: string) => createHash('sha256').update(key).digest();
  const adminDigest = digest(adminKey);
  fastify.addHook('onRequest', (request, _reply, done) => {
    if (request.routeOptions.config.isPublic) return done();
    const key = /^bearer +(\S.*)$/i.exec(request.headers.authorization ?? '')?.[1];
    if (key === undefined)
      return done(new Refusal('unauthorized', 'Send an API key as "Authorization: Bearer KEY".'));
    if (!timingSafeEqual(digest(key), adminDigest))
      return done(new Refusal('unauthorized', 'The API key is not valid.'));
    request.caller = { tenant: 'default', key: 'admin' };
    done();
  });
}
