import type { Service } from './service.js';

/** What Temporal's UI shows of a run's workflow, its activities and its children, in order. */
export async function summariesOf(service: Service, run: { id: string }): Promise<string[]> {
  const { workflow } = await service.temporal();
  // Its first history: on a busy machine it may have grown enough to be continued in a new one.
  const { raw } = await workflow.getHandle(run.id).describe();
  const { events } = await workflow.getHandle(run.id, raw.workflowExecutionInfo!.firstRunId!).fetchHistory();
  return events!.flatMap(({ userMetadata }) =>
    userMetadata?.summary?.data ? JSON.parse(Buffer.from(userMetadata.summary.data).toString()) : [],
  );
}
