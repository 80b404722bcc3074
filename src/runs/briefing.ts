import type { StepRef } from '../domain/control.js';
import type { AgentDefinition } from '../domain/definition.js';
import type { JsonObject } from '../domain/json.js';
import { cutMiddle, messageOf } from '../domain/text.js';
import type { RunChange } from '../store/run-change.js';
import { unpack } from '../store/stored.js';
import type { RunRow } from '../store/tables.js';
import { type Meter, meterOfStep } from './meter.js';
import { contextOf } from './read/runs.js';
import { recoveryOf, remember } from './recovery.js';
import type { Services } from './services.js';

const MAX_QUERY_CHARS = 2000;

/** Its answer is lines for the status, each `Label: text`, where the label tells it from every other line. */
export interface BriefingRequest {
  run: RunRow;
  definition: AgentDefinition;
  context: JsonObject;
  /** The latest input. */
  query: string;
  meter: Meter;
  signal: AbortSignal;
}

export interface Unbriefed extends Pick<BriefingRequest, 'run' | 'definition' | 'query'> {
  kind: 'unbriefed';
  /** Of the input's message. */
  position: number;
}

/** An input that skills and notes have yet to be looked up for. */
export async function findUnbriefed(
  change: RunChange,
  definition: AgentDefinition,
): Promise<Unbriefed | undefined> {
  if (definition.status === 'never' || !(definition.skills || definition.memory?.recalls_automatically))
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

/** Outside any transaction, since it may call a model. A look-up that fails only leaves a warning. */
export async function brief(
  services: Services,
  { position, ...asked }: Unbriefed,
  step: StepRef,
  signal: AbortSignal,
): Promise<void> {
  const { store, skills, memory, config } = services;
  const request = {
    ...asked,
    context: await contextOf(store.db, step.runId),
    meter: meterOfStep(services, step),
    signal,
  };
  const found = await Promise.allSettled([skills.suggest(request), memory.brief(request)]);
  if (signal.aborted) return;
  await store.changeRun(step.runId, (change) => {
    const lines = found.flatMap((result) => (result.status === 'fulfilled' ? result.value : []));
    remember(change, { briefing: { position, lines } });
    for (const result of found) {
      if (result.status === 'fulfilled') continue;
      const message = config.secrets.redact(messageOf(result.reason));
      change.emit('warning', { step: step.step, code: 'recall_failed', message });
    }
    return Promise.resolve();
  });
}
