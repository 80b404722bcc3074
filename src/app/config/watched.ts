import { type Stats, statSync, unwatchFile, watchFile } from 'node:fs';
import { isDeepStrictEqual } from 'node:util';
import { backoffMs } from '../../domain/backoff.js';
import { timestamp } from '../../domain/scalars.js';
import { messageOf } from '../../domain/text.js';
import type { LiveConfig } from '../../kernel/index.js';
import type { Log } from '../../platform/service/log.js';
import type { LoadedConfig } from './config.js';
import { ConfigError } from './file.js';

/** Polling also sees a file that is replaced by a rename or behind a link, as editors and Kubernetes do it. */
const POLL_MS = 300;
/** The wait after a change, so that a file which is still being written is not read. */
const SETTLE_MS = 150;
/** How often the parts that are in no file are asked whether they have changed. */
const ASK_MS = 3000;

/** The config as it was last saved without a fault. */
export class WatchedConfig implements LiveConfig {
  status: { loaded_at: string; error: string | null };
  readonly #watched = new Set<string>();
  #reloadTimer: NodeJS.Timeout | undefined;
  #askTimer: NodeJS.Timeout | undefined;
  #reloading = Promise.resolve();
  #failures = 0;
  #isStopped = false;
  /** Called after each reload that succeeds. */
  onReload: (() => void) | undefined;

  constructor(
    public current: LoadedConfig,
    private readonly load: () => Promise<LoadedConfig>,
    private readonly log: Log,
  ) {
    this.status = this.#noteLoaded();
  }

  watch(): void {
    this.#watchOnly(this.current.sources);
    this.#askLater();
  }

  stop(): void {
    this.#isStopped = true;
    clearTimeout(this.#reloadTimer);
    clearTimeout(this.#askTimer);
    this.#watchOnly([]);
    this.current.close();
  }

  /** A file that stays in the list is not let go meanwhile, so no change to it is missed. */
  #watchOnly(paths: Iterable<string>): void {
    const wanted = new Set(this.#isStopped ? [] : paths);
    for (const path of this.#watched)
      if (!wanted.has(path) && this.#watched.delete(path)) unwatchFile(path, this.#onChange);
    for (const path of [...wanted].filter((each) => !this.#watched.has(each))) {
      this.#watched.add(path);
      watchFile(path, { interval: POLL_MS, persistent: false }, this.#onChange);
    }
  }

  readonly #onChange = (now: Stats, before: Stats): void => {
    // A file that is not there is reported once, as a change from nothing to nothing.
    if (now.mtimeMs !== 0 || before.mtimeMs !== 0) this.#reloadIn(SETTLE_MS);
  };

  #askLater(): void {
    const ask = async () => {
      // After a failure, the config is tried again anyway.
      const asked = this.#failures > 0 ? [] : this.current.attachments;
      const answers = await Promise.all(asked.flatMap((attachment) => attachment.hasChanged?.() ?? []));
      if (answers.includes(true)) await this.#reloadNext();
      if (!this.#isStopped) this.#askLater();
    };
    this.#askTimer = setTimeout(() => void ask(), ASK_MS).unref();
  }

  #reloadIn(ms: number): void {
    clearTimeout(this.#reloadTimer);
    const reload = () => {
      this.#reloadTimer = undefined;
      void this.#reloadNext();
    };
    this.#reloadTimer = setTimeout(reload, ms).unref();
  }

  #reloadNext(): Promise<void> {
    return (this.#reloading = this.#reloading.then(() => (this.#isStopped ? undefined : this.#reload())));
  }

  async #reload(): Promise<void> {
    const before = this.current;
    try {
      // It would load, as the config of the demo, and take every agent away.
      if (before.path && !statSync(before.path, { throwIfNoEntry: false })?.size)
        throw new Error(`${before.path} is missing or empty.`);
      this.current = await this.load();
    } catch (error) {
      return this.#noteFailure(error);
    }
    before.close();
    if (this.#isStopped) this.current.close();
    this.#failures = 0;
    this.status = this.#noteLoaded();
    this.#watchOnly(this.current.sources);
    this.onReload?.();
    this.log.info({ agents: [...this.current.file.agents.keys()] }, 'the config was reloaded');
    if (!isDeepStrictEqual(before.file.sandbox, this.current.file.sandbox))
      this.log.warn('changes under "sandbox" take effect at the next start');
  }

  #noteLoaded(): WatchedConfig['status'] {
    const error = this.current.secrets.redact(this.current.problems.join('\n')) || null;
    if (error) this.log.warn({ cause: error }, 'a part of the config could not be loaded');
    return { loaded_at: timestamp(Date.now()), error };
  }

  #noteFailure(error: unknown): void {
    const cause = this.current.secrets.redact(messageOf(error));
    if (cause !== this.status.error)
      this.log.error({ cause }, 'the config was not reloaded; the last good one stays');
    this.status = { ...this.status, error: cause };
    this.#watchOnly([...this.current.sources, ...(error instanceof ConfigError ? error.sources : [])]);
    // The fix may be to something that is not watched, such as a package that is yet to be installed.
    const waitMs = backoffMs(++this.#failures + 3, { longestMs: 60_000 });
    if (this.#reloadTimer === undefined) this.#reloadIn(waitMs);
  }
}
