import { hash } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import { stringify } from 'safe-stable-stringify';
import type { Middleware, ToolRequest } from '../../domain/middleware.js';

/** Answers a repeated `read` call from this process's memory. `lifetimesMs` is by tool. */
export function readCache(lifetimesMs: Map<string, number>): Middleware {
  const results = new LRUCache<string, string>({
    maxSize: 32_000_000,
    sizeCalculation: (text) => text.length + 100,
  });
  // The context may be bound into the call, the tenant's secrets sent with it, and the agent's network rules applied to it.
  const keyOf = ({ tenant, agent, tool, arguments: args, context, runId }: ToolRequest) =>
    // What `recall` finds also depends on the run's thread and subject.
    hash('sha256', stringify([tenant, agent, tool, args, context, tool === 'recall' && runId]));
  const lifetimeOf = ({ tool, effect, rehearsal }: ToolRequest) =>
    // A rehearsal's result may be one from long ago, which must not pass for today's.
    effect === 'read' && !rehearsal ? lifetimesMs.get(tool) : undefined;
  return {
    beforeTool(request) {
      const text = lifetimeOf(request) ? results.get(keyOf(request)) : undefined;
      return text === undefined ? undefined : { text };
    },
    afterTool(request, { text, isError, hasImages }) {
      const ttl = lifetimeOf(request);
      if (ttl && !isError && !hasImages) results.set(keyOf(request), text, { ttl });
    },
  };
}
