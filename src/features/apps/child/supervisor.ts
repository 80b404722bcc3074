import { Mutex } from 'async-mutex';
import type { AppRequest } from '../../../domain/app-protocol.js';
import { ToolUnavailable } from '../../../domain/tool.js';
import { Child, type ChildOptions, type Limit } from './child.js';
import type { FromChild, Source } from './messages.js';

/** Children that are blocked stay until their calls time out, and each may take a whole core. */
const MAX_CHILDREN = 4;
const MAX_STARTS_A_REQUEST = 2;

/** Keeps one child that answers for the users' code of one config, and replaces it when it dies or stops answering. */
export class Supervisor {
  /** Those that have loaded, so that a new child can load them before its first call. */
  readonly #sources = new Set<Source>();
  /** Requests are handed over one by one, so that none lies unread, and yet in doubt, behind one that blocks. */
  readonly #handover = new Mutex();
  #children: Child[] = [];
  #isClosed = false;

  constructor(private readonly options: ChildOptions) {}

  /** Resolves once a request would be taken without delay. It never throws, as `request` will say what is wrong. */
  async warmUp(): Promise<void> {
    await this.#handover.runExclusive(() => this.#findChild()).catch(() => undefined);
    if (this.#isClosed) this.close();
  }

  /** Throws `ToolUnavailable` if nothing was sent, and `OutcomeUnknown` if no reply came. */
  async request(source: Source, request: AppRequest, limit: Limit): Promise<FromChild> {
    const { reply } = await this.#handover
      .runExclusive(async () => {
        const child = await this.#findChild();
        if (limit.signal.aborted)
          throw new ToolUnavailable('The process for tools did not take the call in time.');
        return { reply: child.request(source, request, limit) };
      })
      .finally(() => this.#isClosed && this.close());
    const message = await reply;
    if (message.fault === undefined) this.#sources.add(source);
    return message;
  }

  /** Each child ends with its last request. A call that was claimed under this config is still served. */
  close(): void {
    this.#isClosed = true;
    for (const child of this.#children) child.retire();
  }

  async #findChild(): Promise<Child> {
    const current = this.#children.at(-1);
    if (current && !current.isRetired && (await current.answers())) return current;
    for (let starts = 0; starts < MAX_STARTS_A_REQUEST; starts++) {
      this.#children = this.#children.filter(({ hasEnded }) => !hasEnded);
      if (this.#children.length >= MAX_CHILDREN) break;
      const child = new Child([...this.#sources], this.options);
      this.#children.push(child);
      if (await child.answers()) return child;
    }
    throw new ToolUnavailable('No process for tools answers, and nothing was sent.');
  }
}
