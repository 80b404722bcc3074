import type { CallToolResult, ContentBlock } from '@modelcontextprotocol/server';
import { type Run, hasEnded } from '../../domain/run.js';
import { definitionOf } from '../../runs/definitions.js';
import { findRun } from '../../runs/read/runs.js';
import { unpack } from '../../store/stored.js';
import { asText } from '../../strategies/strategy.js';
import { type Happening, type Standing, awaitRun, describeWaits, failureOf } from '../standing.js';
import type { McpCall } from './tool.js';

/** Reports progress until the run ends, is blocked or has taken `waitSeconds`, and then gives it as a result. */
export async function followRun(call: McpCall, runId: string, waitSeconds: number): Promise<CallToolResult> {
  const progressToken = call.mcpReq._meta?.progressToken;
  const report = async (progress: number, message: string | undefined) => {
    if (progressToken === undefined || message === undefined || call.signal.aborted) return;
    await call.mcpReq.notify({
      method: 'notifications/progress',
      params: { progressToken, progress, message },
    });
  };
  // First of all the id, for a client whose connection does not last.
  await report(0, `Following ${runId}`);
  const standing = await awaitRun(call, runId, {
    totalMs: waitSeconds * 1000,
    async onEvents(events) {
      for (const event of events) await report(event.id, progressOf(event));
    },
  });
  return resultOf(call, standing);
}

function progressOf(event: Happening): string | undefined {
  if (event.type === 'model.started') return `Step ${event.data.step}: asking the model`;
  if (event.type === 'model.failed')
    return `Step ${event.data.step}: the model failed (${event.data.error.code})`;
  if (event.type === 'tool.started') return `Step ${event.data.step}: calling ${event.data.tool}`;
  if (event.type === 'tool.completed')
    return `Step ${event.data.step}: ${event.data.tool} ${event.data.status}`;
  if (event.type === 'agent.started') return `Step ${event.data.step}: started ${event.data.agent}`;
  return event.type === 'run.waiting' ? `Waiting for ${event.data.waiting_for.join(' and ')}` : undefined;
}

async function resultOf(call: McpCall, standing: Standing): Promise<CallToolResult> {
  const { run, approvals } = standing;
  const { id, thread_id, status, output, error, waiting_for, usage } = run;
  const files = run.artifacts.map(({ path }) => path);
  const structuredContent = {
    run_id: id,
    thread_id,
    status,
    output,
    error,
    waiting_for,
    approvals,
    files,
    usage,
  };
  const said = (text: string): ContentBlock => ({ type: 'text', text });
  if (status === 'completed')
    return { content: [said(asText(output)), ...(await besideOutput(call, run))], structuredContent };
  if (hasEnded(run)) {
    const { code, message } = failureOf(run);
    return { isError: true, content: [said(`${code}: ${message} (${id})`)], structuredContent };
  }
  // Not an error, which a model would answer by making the call again.
  const advice = `The run ${id} has not ended, and goes on by itself. Do not start it again: get_run will have its result.`;
  return { content: [said([...describeWaits(standing), advice].join('\n'))], structuredContent };
}

/** A tool's images; or for an agent, what a model that is shown no structured content needs in order to go on. */
async function besideOutput({ services: { store }, caller }: McpCall, run: Run): Promise<ContentBlock[]> {
  const { strategy } = await definitionOf(store.db, await findRun(store.db, caller.tenant, run.id));
  if (strategy !== 'call')
    return [{ type: 'text', text: `(run_id: ${run.id}, thread_id: ${run.thread_id})` }];
  const steps = await store.db.selectFrom('steps').select('images').where('run_id', '=', run.id).execute();
  return Promise.all(
    steps
      .flatMap(({ images }) => unpack(images) ?? [])
      .map(async ({ hash, media_type }) => ({
        type: 'image' as const,
        mimeType: media_type,
        data: (await store.blobs.read(hash)).toString('base64'),
      })),
  );
}
