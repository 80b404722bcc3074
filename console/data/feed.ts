import { useEffect, useState, useSyncExternalStore } from 'react';
import { pauseOrThrow } from '../../src/sdk/client/events.js';
import { path } from '../../src/sdk/client/http.js';
import { type Perdure, type Run, type RunEvent, type Step, hasEnded } from '../../src/sdk/client/index.js';
import { useIsHidden } from './changes.js';
import { useRead } from './queries.js';
import { useClient } from './session.js';

/** How far back a page that has just opened first looks, for the output of steps that are under way. */
const EVENTS_BACK = 500;
const SETTLE_MS = 150;
const MAX_LIVE_CHARS = 100_000;

export interface Feed {
  run?: Run;
  steps: Step[];
  plan?: unknown;
  /** What each open step has streamed so far. */
  live: ReadonlyMap<number, string>;
  error?: Error;
}

export const isOpen = ({ status }: Step) => status === 'pending' || status === 'running';

/** A run and its steps, kept current by its events. Only the steps from the first that changed are read again. */
class RunFeed {
  state: Feed = { steps: [], live: new Map() };
  readonly #listeners = new Set<() => void>();
  #staleFrom = 1;
  #lastEventId: number | undefined;
  #wake: (() => void) | undefined;
  #isDue = false;

  constructor(
    private readonly client: Perdure,
    private readonly id: string,
  ) {}

  readonly subscribe = (listener: () => void) => {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  };

  async follow(signal: AbortSignal): Promise<void> {
    const fail = (error: Error) => void (signal.aborted || this.#set({ error }));
    let listening: Promise<void> | undefined;
    await this.#keepReading(signal, async (run) => {
      this.#lastEventId ??= await this.#findStart(run);
      listening ??= this.#listen(signal).catch(fail);
    }).catch(fail);
  }

  /** Goes back until it has passed the start of any reply that is under way, so that all of its text is seen. */
  async #findStart({ id, last_event_id }: Run): Promise<number> {
    const replying = this.state.steps.find(({ kind, status }) => kind === 'model' && status === 'running');
    for (let back = EVENTS_BACK; ; back *= 4) {
      const after = Math.max(0, last_event_id - back);
      if (!replying || after === 0) return after;
      const query = { type: 'model.started', cursor: after, limit: 1 };
      const { data } = await this.client.request<{ data: RunEvent[] }>('GET', path`/v1/runs/${id}/events`, {
        query,
      });
      if (data.some((event) => event.type === 'model.started' && event.data.step <= replying.step))
        return after;
    }
  }

  async #keepReading(signal: AbortSignal, whileLive: (run: Run) => Promise<void>): Promise<void> {
    for (let failures = 0; !signal.aborted;) {
      try {
        const run = await this.#read(signal);
        if (!hasEnded(run)) await whileLive(run);
        failures = 0;
        await this.#untilDue();
      } catch (error) {
        await pauseOrThrow(error, ++failures, { signal });
      }
    }
  }

  async #read(signal: AbortSignal): Promise<Run> {
    const { client, id, state } = this;
    // The run first: the steps are then no older than its last event.
    const run = await client.run(id);
    if (state.run && hasEnded(state.run)) {
      this.#set({ run, error: undefined });
      return run;
    }
    // Its end closes the open steps without an event for each.
    const closed = hasEnded(run) ? state.steps.find(isOpen)?.step : undefined;
    const from = Math.min(this.#staleFrom, closed ?? state.steps.at(-1)?.step ?? 1);
    this.#staleFrom = Infinity;
    try {
      const [tail, { plan }] = await Promise.all([
        client.steps(id, { after: from - 1 }),
        state.run && !hasEnded(run)
          ? { plan: undefined }
          : client.request<{ plan: unknown }>('GET', path`/v1/runs/${id}/plan`),
      ]);
      signal.throwIfAborted();
      const steps = [...this.state.steps.filter(({ step }) => step < from), ...tail];
      const live = new Map(this.state.live);
      for (const step of tail) if (!isOpen(step)) live.delete(step.step);
      this.#set({ run, steps, live, plan: plan ?? this.state.plan, error: undefined });
      return run;
    } catch (error) {
      this.#staleFrom = Math.min(this.#staleFrom, from);
      throw error;
    }
  }

  async #listen(signal: AbortSignal): Promise<void> {
    for await (const event of this.client.events(this.id, { after: this.#lastEventId, signal })) {
      this.#lastEventId = event.id;
      this.#take(event);
    }
  }

  #take({ type, data }: RunEvent): void {
    if (type === 'model.delta' || type === 'tool.delta')
      return this.#stream(data.step, (this.state.live.get(data.step) ?? '') + data.text);
    if (type === 'model.started' || type === 'tool.started') this.#stream(data.step, '');
    if (type === 'plan.updated') this.#set({ plan: data.plan });
    if ('step' in data) this.#staleFrom = Math.min(this.#staleFrom, Math.max(1, data.step));
    this.refresh();
  }

  refresh(): void {
    this.#isDue = true;
    this.#wake?.();
  }

  #stream(step: number, text: string): void {
    this.#set({ live: new Map(this.state.live).set(step, text.slice(-MAX_LIVE_CHARS)) });
  }

  async #untilDue(): Promise<void> {
    if (!this.#isDue) await new Promise<void>((resolve) => (this.#wake = resolve));
    await new Promise((resolve) => setTimeout(resolve, SETTLE_MS));
    this.#isDue = false;
  }

  #set(change: Partial<Feed>): void {
    this.state = { ...this.state, ...change };
    for (const listener of this.#listeners) listener();
  }
}

/** For one `id`: the caller's `key` must change with it. */
export function useFeed(id: string): Feed {
  const client = useClient();
  const [feed] = useState(() => new RunFeed(client, id));
  const isHidden = useIsHidden();
  // Some changes make no event on this run, such as a sub-agent's spending, feedback or a replay.
  useRead(['feed', id], () => {
    feed.refresh();
    return Promise.resolve(null);
  });
  useEffect(() => {
    if (isHidden) return;
    const leaving = new AbortController();
    void feed.follow(leaving.signal);
    return () => leaving.abort();
  }, [feed, isHidden]);
  return useSyncExternalStore(feed.subscribe, () => feed.state);
}
