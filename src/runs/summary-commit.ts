import { type Compaction, applyCompaction } from '../context/compaction.js';
import { plainSummary } from '../context/summary.js';
import type { ModelVerdict, RunError } from '../domain/control.js';
import type { ModelReply } from '../domain/transcript.js';
import type { RunChange } from '../store/run-change.js';
import { pack } from '../store/stored.js';
import type { StepRow } from '../store/tables.js';
import { releaseStep } from './journal.js';
import { remember } from './recovery.js';

/** Appends the shorter transcript as this step's result. It always completes: without a usable reply, the summary is a plain one. */
export async function recordCompaction(
  change: RunChange,
  row: StepRow,
  compaction: Compaction,
  { reply, error }: { reply?: ModelReply; error?: RunError },
): Promise<ModelVerdict> {
  const written = reply?.stop === 'refusal' ? '' : (reply?.text.trim() ?? '');
  const compacted = pack(applyCompaction(compaction, written || plainSummary(compaction)));
  await releaseStep(change, row, {
    status: 'completed',
    purpose: 'summary',
    compacted,
    reply: reply ? pack(reply) : null,
    error: error ? pack(error) : null,
  });
  remember(change, { failures: undefined, spent: undefined });
  change.update({ retrying: null });
  if (!written && compaction.dropped.length > 0) {
    const cause = error?.message ?? (reply?.stop === 'refusal' ? 'it refused' : 'its reply was empty');
    change.emit('warning', {
      step: row.step,
      code: 'summary_failed',
      message: `The model wrote no summary, so a shortened record of the earlier turns stands in, and details are lost. The cause: ${cause}`,
    });
  }
  change.emit('context.compacted', {
    step: row.step,
    turns_dropped: compaction.dropped.filter(({ role }) => role === 'assistant').length,
    summary: compaction.dropped.length === 0 ? 'none' : written ? 'model' : 'plain',
  });
  return { kind: 'unfinished', nextStep: row.step + 1 };
}
