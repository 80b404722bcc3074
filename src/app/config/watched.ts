import { type Stats, statSync, unwatchFile, watchFile } from 'node:fs';
import { isDeepStrictEqual } from 'node:util';
import { timestamp } from '../../domain/scalars.js';
import { messageOf } from '../../domain/text.js';
import type { LiveConfig } from '../../kernel/index.js';
import type { Log } from '../../platform/service/log.js';
import type { LoadedConfig } from './config.js';

/** Polling also sees a file that is replaced by a rename or behind a link, as editors and Kubernetes do it. */
const POLL_MS = 300;
/** The wait after a change, so that a file which is still being written is not read. */
const SETTLE_MS = 150;

/** The config as it was last saved without a fault. */
export class WatchedConfig implements LiveConfig {
  status = { loaded_at: timestamp(Date.now()), error: null as string | null };
  #watched: string[] = [];
  #timer: NodeJS.Timeout | undefined;
  #reloading = Promise.resolve();

  constructor(
    public current: LoadedConfig,
    private readonly load: () => Promise<LoadedConfig>,
    private readonly log: Log,
  ) {}

  watch(): void {
    this.stop();
    this.#watched = [...this.current.sources];
    for (const path of this.#watched)
      watchFile(path, { interval: POLL_MS, persistent: false }, this.#onChange);
  }

  stop(): void {
    for (const path of this.#watched) unwatchFile(path, this.#onChange);
  }

  readonly #onChange = (now: Stats, before: Stats): void => {
    // A file that is not there is reported once, as a change from nothing to nothing.
    if (now.mtimeMs === 0 && before.mtimeMs === 0) return;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(
      () => void (this.#reloading = this.#reloading.then(() => this.#reload())),
      SETTLE_MS,
    ).unref();
  };

  async #reload(): Promise<void> {
    const before = this.current;
    try {
      // It would load, as the config of the demo, and take every agent away.
      if (before.path && !statSync(before.path, { throwIfNoEntry: false })?.size)
        throw new Error(`${before.path} is missing or empty.`);
      this.current = await this.load();
    } catch (error) {
      this.status = { ...this.status, error: before.secrets.redact(messageOf(error)) };
      this.log.error({ cause: this.status.error }, 'the config was not reloaded; the last good one stays');
      return;
    }
    this.status = { loaded_at: timestamp(Date.now()), error: null };
    this.log.info({ agents: [...this.current.file.agents.keys()] }, 'the config was reloaded');
    if (!isDeepStrictEqual(before.file.sandbox, this.current.file.sandbox))
      this.log.warn('changes under "sandbox" take effect at the next start');
    if (!isDeepStrictEqual(before.sources, this.current.sources)) this.watch();
  }
}
