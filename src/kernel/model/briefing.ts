import type { StepRef } from '../../domain/control.js';
import type { AgentDefinition } from '../../domain/definition.js';
import type { JsonObject } from '../../domain/json.js';
import { cutMiddle, messageOf } from '../../domain/text.js';
import type { RunChange, Store } from '../../platform/store/store.js';
import { type RunRow, unpack } from '../../platform/store/tables.js';
import type { LiveConfig } from '../config/config.js';
import { recoveryOf, remember } from '../journal/progress.js';
import { contextOf } from '../journal/runs.js';
import { type Meter, meterOfStep } from '../money/meter.js';

const MAX_QUERY_CHARS = 2000;

/** A briefer answers this with lines for the status, each `Label: text`, where the label tells it from every other line. */
export interface BriefingRequest {
  run: RunRow;
  definition: AgentDefinition;
  context: JsonObject;
  /** The latest input. */
  query: string;
  meter: Meter;
  signal: AbortSignal;
}

/** Looks up what bears on a run's latest input, such as notes or skills. */
export interface Briefer {
  isWantedBy(definition: AgentDefinition): boolean;
  brief(request: BriefingRequest): Promise<string[]>;
}

export interface Unbriefed extends Pick<BriefingRequest, 'run' | 'definition' | 'query'> {
  kind: 'unbriefed';
  /** The input's place among the run's messages. */
  position: number;
}

/** An input that the briefers have not seen yet. */
export async function findUnbriefed(
  change: RunChange,
  definition: AgentDefinition,
  briefers: Briefer[],
): Promise<Unbriefed | undefined> {
  if (definition.status === 'never' || !briefers.some((briefer) => briefer.isWantedBy(definition)))
    return undefined;
  const input = await change.db
    .selectFrom('messages')
    .select(['position', 'text'])
    .where('run_id', '=', change.run.id)
    .where('position', '>', recoveryOf(change).briefing?.position ?? 0)
    .where('kind', '=', 'input')
    .where('step', 'is', null)
    .orderBy('position', 'desc')
    .limit(1)
    .executeTakeFirst();
  const query = input && cutMiddle(unpack(input.text), MAX_QUERY_CHARS);
  return query
    ? { kind: 'unbriefed', run: change.run, definition, query, position: input.position }
    : undefined;
}

/** Asks the briefers. Call it outside a transaction, since they may call a model. A look-up that fails only leaves a warning. */
export async function brief(
  store: Store,
  live: LiveConfig,
  briefers: Briefer[],
  { position, ...asked }: Unbriefed,
  step: StepRef,
  signal: AbortSignal,
): Promise<void> {
  const request = {
    ...asked,
    context: await contextOf(store.db, step.runId),
    meter: meterOfStep(store, live, step),
    signal,
  };
  const found = await Promise.allSettled(
    briefers
      .filter((briefer) => briefer.isWantedBy(asked.definition))
      .map((briefer) => briefer.brief(request)),
  );
  if (signal.aborted) return;
  await store.changeRun(step.runId, (change) => {
    const lines = found.flatMap((result) => (result.status === 'fulfilled' ? result.value : []));
    remember(change, { briefing: { position, lines } });
    for (const result of found) {
      if (result.status === 'fulfilled') continue;
      const message = live.current.secrets.redact(messageOf(result.reason));
      change.emit('warning', { step: step.step, code: 'recall_failed', message });
    }
    return Promise.resolve();
  });
}
