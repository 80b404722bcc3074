import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Client } from '@temporalio/client';
import { NativeConnection } from '@temporalio/worker';
import { Perdure } from 'perdure/client';
import { say, startTestService } from 'perdure-service/testing';
import type app from './agents.js';
import { createWorker } from './worker.js';
import type { handleTicket } from './workflows.js';

test('an urgent ticket pages someone', async (t) => {
  const service = await startTestService({ config: 'perdure.yaml' });
  t.after(() => service.stop());
  service.model.script(say('{"urgency": "high"}'));

  // The service's embedded Temporal server stands in for your own.
  type System = { temporal: { address: string; namespace: string } };
  const { address, namespace } = (await service.client.request<System>('GET', '/v1/system')).temporal;
  const connection = await NativeConnection.connect({ address });
  const worker = await createWorker(connection, new Perdure(service), namespace);
  const outcome = await worker.runUntil(
    new Client({ connection, namespace }).workflow.execute<typeof handleTicket>('handleTicket', {
      taskQueue: 'tickets',
      workflowId: 'ticket-1',
      args: ['The site is down'],
    }),
  );
  await connection.close();
  assert.equal(outcome, 'paged');
});

// `tsc` checks this, and nothing calls it.
export async function typesHold(perdure: Perdure<typeof app>): Promise<'low' | 'high' | undefined> {
  // @ts-expect-error The app has no such agent.
  await perdure.submit({ agent: 'triag', input: 'Help' });
  const { output } = await perdure.wait((await perdure.submit({ agent: 'triage', input: 'Help' })).id);
  // @ts-expect-error The output has no such field.
  assert.ok(output?.priority);
  return output?.urgency;
}
