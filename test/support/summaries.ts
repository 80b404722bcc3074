import type { Service } from './service.js';

/** What Temporal's UI shows of a run's workflow, its activities and its children, in order. */
export async function summariesOf(service: Service, run: { id: string }): Promise<string[]> {
  const { events } = await (await service.temporal()).workflow.getHandle(run.id).fetchHistory();
  return events!.flatMap(({ userMetadata }) =>
    userMetadata?.summary?.data ? JSON.parse(Buffer.from(userMetadata.summary.data).toString()) : [],
  );
}
