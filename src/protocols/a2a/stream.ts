import type { Artifact, StreamResponse, TaskStatus } from '@a2a-js/sdk';
import { Refusal } from '../../domain/refusal.js';
import { hasEnded } from '../../domain/run.js';
import { Draft } from '../draft.js';
import type { Exchange } from '../exchange.js';
import { type Standing, standingOf, watchRun } from '../standing.js';
import { answerOf, artifactsOf, statusOf, taskOf } from './task.js';

const signatureOf = (status: TaskStatus | undefined) => `${status?.state} ${status?.message?.messageId}`;

/** The task as it stands, and then each change. The answer is streamed as it is written, and sent whole at the end. */
export async function* streamTask(
  exchange: Exchange,
  runId: string,
  { endsWhenBlocked, historyLength }: { endsWhenBlocked: boolean; historyLength?: number },
): AsyncGenerator<StreamResponse, void> {
  const isOver = ({ run, isBlocked }: Standing) => hasEnded(run) || (endsWhenBlocked && isBlocked);
  const start = await standingOf(exchange, runId);
  const task = await taskOf(exchange, start, historyLength);
  yield { payload: { $case: 'task', value: task } };
  if (isOver(start)) return;

  const about = { taskId: task.id, contextId: task.contextId, metadata: undefined };
  const update = (artifact: Artifact, { append = false, lastChunk = false }): StreamResponse => ({
    payload: { $case: 'artifactUpdate', value: { ...about, artifact, append, lastChunk } },
  });
  const draft = await Draft.of(exchange, runId);
  let [shown, told, previous] = ['', signatureOf(task.status), start];
  for await (const { events, standing } of watchRun(exchange, runId)) {
    for (const event of events) draft.take(event);
    if (hasEnded(standing.run)) {
      for (const artifact of artifactsOf(exchange, standing.run)) yield update(artifact, { lastChunk: true });
    } else if (draft.text !== '' && draft.text !== shown) {
      const append = shown !== '' && draft.text.startsWith(shown);
      yield update(answerOf(draft.text.slice(append ? shown.length : 0)), { append });
      shown = draft.text;
    }
    if (standing === previous) continue;
    const status = await statusOf(exchange, standing);
    if (signatureOf(status) !== told)
      yield { payload: { $case: 'statusUpdate', value: { ...about, status } } };
    if (isOver(standing)) return;
    [told, previous] = [signatureOf(status), standing];
  }
  throw new Refusal('not_ready', `This process is stopping. ${runId} goes on: subscribe to it again.`);
}
