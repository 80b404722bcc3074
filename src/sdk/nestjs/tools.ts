// Finds the providers' methods that are marked as tools.
import { ContextIdFactory, type DiscoveryService, MetadataScanner, type ModuleRef } from '@nestjs/core';
import type { JsonObject } from '../../domain/json.js';
import type { DeferrableCall, Tool } from '../../domain/tool.js';

/** What `@AgentTool` takes: the keys of `defineTool` without `run`. */
export type AgentToolOptions<Args = JsonObject> = Omit<Tool<Args>, 'run'> & {
  /** Default: the method's. */
  name?: string;
};

type Provider = ReturnType<DiscoveryService['getProviders']>[number];
type Methods = Record<string, Tool<unknown, unknown>['run']>;

const MARK = 'perdure:tool';

/**
 * Makes a provider's method a tool. It is called with the parsed arguments and the call.
 * @example
 * \@AgentTool({ description: 'Refund an order', parameters: z.object({ order: z.string() }) })
 * refund({ order }: { order: string }, call: CallContext) {
 *   return this.payments.refund(order, call.idempotencyKey);
 * }
 */
export function AgentTool<Args = JsonObject>(options: AgentToolOptions<Args>) {
  return <Method extends (args: Args, call: DeferrableCall<never>) => unknown>(
    prototype: object,
    method: string,
    _descriptor: TypedPropertyDescriptor<Method>,
  ): void =>
    // The mark is on the class and not on the function, which another decorator may replace.
    Reflect.defineMetadata(MARK, options, prototype, method);
}

/** Throws if two tools have one name. */
export function addMarkedTools(
  given: Record<string, Tool<unknown, unknown>>,
  discovery: DiscoveryService,
  modules: ModuleRef,
): Record<string, Tool<unknown, unknown>> {
  const tools = new Map(Object.entries(given));
  const seen = new Set<unknown>();
  for (const provider of [...discovery.getProviders(), ...discovery.getControllers()]) {
    const instance: unknown = provider.instance;
    const prototype =
      typeof instance === 'object' && instance && (Object.getPrototypeOf(instance) as object | null);
    // A class may be provided by several modules, or under several tokens.
    if (!prototype || seen.has(prototype)) continue;
    seen.add(prototype);
    for (const method of new MetadataScanner().getAllMethodNames(prototype)) {
      const options = Reflect.getMetadata(MARK, prototype, method) as AgentToolOptions<unknown> | undefined;
      if (!options) continue;
      const { name = method, ...tool } = options;
      if (tools.has(name))
        throw new Error(`Two tools are named "${name}". Give one of them another \`name\`.`);
      const run: Tool<unknown, unknown>['run'] = async (args, call) =>
        (await instanceFor(provider, modules))[method]?.(args, call);
      tools.set(name, { ...tool, run });
    }
  }
  return Object.fromEntries(tools);
}

/** A provider that is made for each request, or that depends on one, is made for each call. */
async function instanceFor(provider: Provider, modules: ModuleRef): Promise<Methods> {
  if (provider.isDependencyTreeStatic() && !provider.isTransient) return provider.instance as Methods;
  return modules.resolve<Methods>(provider.token, ContextIdFactory.create(), { strict: false });
}
