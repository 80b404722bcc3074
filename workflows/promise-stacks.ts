/**
 * For each promise that a workflow makes, the SDK builds a source-mapped stack from an `Error` that has no message. That
 * is much of a workflow's cost, and serves only the "Call Stack" tab of Temporal's UI. So such an error gets no stack
 * here, which the SDK takes to mean that there is none to keep. Every real error still has its own.
 */
export function skipPromiseStacks(): void {
  const stackless: ErrorConstructor = new Proxy(Error, {
    construct: (target, args, newTarget) =>
      args.length === 0 && newTarget === stackless
        ? {}
        : (Reflect.construct(target, args, newTarget) as Error),
  });
  // The SDK gives each workflow globals of its own.
  globalThis.Error = stackless;
}
