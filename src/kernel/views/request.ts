import { modelsIn } from '../../domain/definition.js';
import type { ModelRequest } from '../../domain/prompt.js';
import { Refusal } from '../../domain/refusal.js';
import type { Purpose } from '../../domain/step.js';
import type { TranscriptEntry } from '../../domain/transcript.js';
import type { Models } from '../../platform/models/directory.js';
import { describeMissingSdk, wireRequestOf } from '../../platform/models/providers.js';
import { type Db, unpack } from '../../platform/store/tables.js';
import { definitionOf } from '../journal/definitions.js';
import { findRun } from '../journal/runs.js';
import { findStep } from '../journal/steps.js';
import { promptOf } from '../model/sent.js';
import { placeOf } from '../rehearsal/terms.js';

/** What the latest attempt at a model step sent. */
export async function getRequest(
  db: Db,
  models: Models,
  tenant: string,
  runId: string,
  step: number,
): Promise<ModelRequest> {
  const run = await findRun(db, tenant, runId);
  const row = await findStep(db, runId, step);
  const twin = row?.kind === 'model' && row.counterpart !== null && placeOf(row.counterpart);
  if (twin) return getRequest(db, models, tenant, twin.run_id, twin.step);
  if (row?.kind === 'model' && row.reused && run.replay_of)
    return getRequest(db, models, tenant, run.replay_of, step);
  const sent = unpack(row?.sent ?? null);
  const model = row && modelsIn(await definitionOf(db, run)).find(({ name }) => name === unpack(row.name));
  if (!sent || !model)
    throw new Refusal('not_found', `Step ${step} of ${runId} has sent no request to a model.`);

  const prompt = await promptOf(db, run, { step, model, sent });
  const settings = models.connectionOf(model.provider);
  const { maxOutputTokens } = sent;
  return {
    run_id: runId,
    model: model.name,
    purpose: row.purpose as Purpose,
    instructions: prompt.instructions,
    tools: prompt.tools.map(({ name, description, parameters }) => ({ name, description, parameters })),
    messages: prompt.transcript.flatMap(viewEntry),
    max_output_tokens: maxOutputTokens,
    body:
      settings && !describeMissingSdk(settings)
        ? { ...(await wireRequestOf(settings, { model, prompt, maxOutputTokens })) }
        : null,
  };
}

function viewEntry(entry: TranscriptEntry): ModelRequest['messages'] {
  if (entry.role === 'user') return [{ role: 'user', text: entry.text, images: entry.images?.length }];
  const calls = entry.reply.calls.map(({ name, arguments: args }) => ({ name, arguments: args }));
  return [
    { role: 'assistant', text: entry.reply.text, calls },
    ...entry.results.map(({ text, images }) => ({ role: 'tool' as const, text, images: images?.length })),
  ];
}
