import { LRUCache } from 'lru-cache';
import { Environment } from '../../domain/environment.js';
import type { Workspaces } from '../../platform/workspace/workspaces.js';

const PROGRAMS = ['python3', 'pip', 'uv', 'node', 'npm', 'go', 'cargo', 'java', 'ruby', 'gcc', 'make', 'git'];
/** These start slowly, and their versions seldom matter. */
const ONLY_NAMED = ['pip', 'npm', 'make'];
const TIMEOUT_S = 10;

const SCRIPT = `for name in ${PROGRAMS.join(' ')}; do
  command -v $name >/dev/null || continue
  case $name in
    ${ONLY_NAMED.join('|')}) echo "$name"; continue;;
    go) flag=version;;
    *) flag=--version;;
  esac
  (said=$($name $flag 2>&1) && echo "$name $said" | head -n 1) &
done
wait`;

/** Finds which programs code can start. It asks a sandbox with no files, and remembers the answer. */
export class Runtimes {
  readonly #known = new LRUCache<string, Promise<string>>({ max: 100, ttl: 3_600_000 });

  constructor(private readonly workspaces: Workspaces) {}

  /** Returns nothing if no sandbox can start, which the first call that needs one will report. */
  async describe({ mode, mounts, env }: Environment): Promise<string | undefined> {
    // Only these decide what is on the PATH. With no network and no writable mount, nothing can be changed by asking.
    const environment = Environment.parse({
      mode: mode === 'build-unsafe' ? mode : 'build',
      mounts: env.PATH === undefined ? [] : mounts.map((mount) => ({ ...mount, writable: false })),
      env: env.PATH === undefined ? {} : { PATH: env.PATH },
    });
    const key = JSON.stringify(environment);
    const found = this.#known.get(key) ?? this.#ask(environment);
    this.#known.set(key, found);
    return found.catch(() => void this.#known.delete(key));
  }

  async #ask(environment: Environment): Promise<string> {
    const { output } = await this.workspaces.runApart(environment, {
      argv: ['bash', '-c', SCRIPT],
      timeoutS: TIMEOUT_S,
    });
    const lines = output.split('\n');
    return PROGRAMS.flatMap((name) => {
      const line = lines.find((each) => each === name || each.startsWith(`${name} `));
      const version = line && /\d+\.\d+(\.\d+)?/.exec(line.slice(name.length))?.[0];
      return line === undefined ? [] : [version ? `${name} ${version}` : name];
    }).join(', ');
  }
}
