import { CancellationScope, condition, defineSignal, setHandler, workflowInfo } from '@temporalio/workflow';
import { RUN_ENDED_SIGNAL, type ScheduleRef } from '../src/domain/control.js';
import { cancelScheduledRun, startScheduledRun } from './activities.js';

/** It lasts as long as the run that it submits, so that Temporal's rules on overlap apply to the runs. */
export async function scheduledRun(schedule: ScheduleRef): Promise<void> {
  const { runId: id, workflowId, startTime } = workflowInfo();
  const fire = { ...schedule, id, workflowId, dueAt: startTime.getTime() };
  let hasEnded = false;
  setHandler(defineSignal(RUN_ENDED_SIGNAL), () => void (hasEnded = true));
  if (!(await CancellationScope.nonCancellable(() => startScheduledRun(fire)))) return;
  await condition(() => hasEnded).catch(() =>
    CancellationScope.nonCancellable(async () => {
      if (await cancelScheduledRun(fire)) await condition(() => hasEnded);
    }),
  );
}
