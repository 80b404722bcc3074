import { setTimeout as sleep } from 'node:timers/promises';
import { z } from 'zod';
import { type Engine, EngineRefusal, isRefusal } from './engine.js';

const LABEL = 'perdure.data-dir';
const REMOVAL_TRIES = 100;
const REMOVAL_RETRY_MS = 100;

const Identified = z.object({ Id: z.string().regex(/^\w+$/) });

/** The containers of one data folder. */
export class Containers {
  constructor(
    readonly engine: Engine,
    private readonly dataDir: string,
  ) {}

  async create(config: object): Promise<string> {
    const body = { ...config, Labels: { [LABEL]: this.dataDir } };
    return (await this.engine.read(Identified, 'POST', '/containers/create', { body })).Id;
  }

  /** Kills it if it runs, and returns once it is gone. */
  async remove(id: string): Promise<void> {
    for (let tries = 1; ; tries++) {
      try {
        return await this.engine.do('DELETE', `/containers/${id}`, { query: { force: 'true', v: 'true' } });
      } catch (error) {
        if (isRefusal(error, 404)) return;
        // The engine refuses while it is itself removing a container that has just ended.
        if (!(error instanceof EngineRefusal) || tries === REMOVAL_TRIES) throw error;
        await sleep(REMOVAL_RETRY_MS);
      }
    }
  }

  async removeAll(): Promise<void> {
    const query = { all: 'true', filters: JSON.stringify({ label: [`${LABEL}=${this.dataDir}`] }) };
    const found = await this.engine.read(z.array(Identified), 'GET', '/containers/json', { query });
    await Promise.all(found.map(({ Id }) => this.remove(Id)));
  }
}
