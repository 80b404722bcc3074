import type { Context, Script } from 'node:vm';

const LIMIT_MS = 1000;
/** The limit is in wall time, which also passes while the process is starved of CPU. */
const TRIES_IF_STARVED = 3;

let runner: { script: Script; context: Context } | undefined;

/**
 * Runs `work`, and throws if it blocks the thread for over a second, as a pattern can on a near miss. It covers only
 * what `work` does before its first `await`. A runtime without `node:vm` has no such limit.
 */
export function withinTimeLimit<T>(work: () => T): T {
  const { process } = globalThis as { process?: Partial<NodeJS.Process> };
  const vm = process?.getBuiltinModule?.('node:vm');
  if (!vm || !process?.cpuUsage) return work();
  runner ??= { script: new vm.Script('work()'), context: vm.createContext({}) };
  const { script, context } = runner;
  for (let tries = 1; ; tries++) {
    const before = process.cpuUsage();
    context.work = work;
    try {
      return script.runInContext(context, { timeout: LIMIT_MS }) as T;
    } catch (cause) {
      if ((cause as NodeJS.ErrnoException).code !== 'ERR_SCRIPT_EXECUTION_TIMEOUT') throw cause;
      const { user, system } = process.cpuUsage(before);
      if ((user + system) / 1000 < LIMIT_MS / 2 && tries < TRIES_IF_STARVED) continue;
      throw new Error(
        `it could not be checked against the schema (it took over ${LIMIT_MS} ms, as a pattern can on a near miss)`,
        { cause },
      );
    } finally {
      context.work = undefined;
    }
  }
}
