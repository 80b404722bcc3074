import { once } from 'node:events';
import { createServer } from 'node:http';
import { buffer, json } from 'node:stream/consumers';
import { afterAll, expect, test } from '@jest/globals';
import { useCleanup, useOutside } from '../support/hooks.js';
import { answer, use } from '../support/outside.js';
import { useService } from '../support/service.js';
import { summariesOf } from '../support/summaries.js';
import { approveNext } from '../support/trees.js';
import { until } from '../support/until.js';

const outside = useOutside();
const defer = useCleanup(afterAll);
const spans: any[] = [];
const protobufs: Buffer[] = [];
const service = useService(outside, async ({ config, env }) => {
  config.agents.clerk.delegates = ['free'];
  const collector = createServer(async (request, response) => {
    if (request.url === '/v1/traces' && request.headers['content-type'] === 'application/x-protobuf') {
      protobufs.push(await buffer(request));
      return void response.end();
    }
    const { resourceSpans }: any = await json(request);
    spans.push(
      ...resourceSpans.flatMap(({ scopeSpans }: any) => scopeSpans.flatMap((each: any) => each.spans)),
    );
    response.end('{}');
  });
  await once(collector.listen(0, '127.0.0.1'), 'listening');
  defer(() => collector.close().closeAllConnections());
  const endpoint = `http://127.0.0.1:${(collector.address() as any).port}`;
  Object.assign(env, {
    OTEL_EXPORTER_OTLP_ENDPOINT: endpoint,
    OTEL_EXPORTER_OTLP_PROTOCOL: 'http/json',
    OTEL_BSP_SCHEDULE_DELAY: '20',
  });
});

const attributesOf = (span: any) =>
  Object.fromEntries(span.attributes.map(({ key, value }: any) => [key, Object.values(value)[0]]));
const traceOf = (traceId: string) => spans.filter((span) => span.traceId === traceId);
const metric = async (line: string) =>
  Number(
    (await service.get('/metrics'))
      .split('\n')
      .find((each: string) => each.startsWith(`${line} `))
      ?.split(' ')
      .at(-1),
  );

test('metrics count runs, steps and cost, and show an approval that waits', async () => {
  const task = outside.task(
    ({ attempt }) => (attempt === 1 ? { error: { status: 500 } } : use('pay')),
    answer('ok'),
  );
  const run = await service.submit(task);
  await service.pending(run);
  expect([
    await metric('perdure_approvals_pending'),
    await metric('perdure_runs_live{status="waiting"}'),
  ]).toEqual([1, 1]);
  expect(await metric('perdure_oldest_approval_seconds')).toBeGreaterThan(0);
  await approveNext(service, run);
  await service.reach(run, 'completed');
  const lines = {
    'perdure_runs_ended_total{agent="clerk",status="completed",error_code="",level="root"}': 1,
    'perdure_step_attempts_total{kind="model",name="mock",outcome="ok"}': 2,
    'perdure_step_attempts_total{kind="model",name="mock",outcome="provider_unavailable"}': 1,
    'perdure_step_attempts_total{kind="tool",name="pay",outcome="ok"}': 1,
    'perdure_cost_usd_total{tenant="default",agent="clerk",model="small"}': expect.closeTo(task.billedUsd, 9),
    'perdure_approval_wait_seconds_count{status="decided"}': 1,
    perdure_run_queue_delay_seconds_count: 1,
    perdure_approvals_pending: 0,
  };
  for (const [line, value] of Object.entries(lines))
    expect([line, await metric(line)]).toEqual([line, value]);
  expect(await metric('perdure_task_queue_delay_seconds_count{pool="default"}')).toBeGreaterThan(4);

  const { key } = await service.post('/v1/keys', { tenant: 'acme', roles: ['admin'] });
  expect(
    (await service.request('GET', '/metrics', undefined, { authorization: `Bearer ${key}` })).status,
  ).toBe(403);
});

test('one trace runs from the caller’s span through a restart to a sub-agent’s tool, with no content', async () => {
  const traceId = 'ab'.repeat(16);
  const helper = outside.task(use('look', { note: 'zebra' }), answer('zebra'));
  const task = outside.task(use('pay'), use('delegate', { task: helper.input }), answer('zebra'));
  const run = await service.post(
    '/v1/runs',
    { agent: 'clerk', input: `${task.input} zebra` },
    { traceparent: `00-${traceId}-${'cd'.repeat(8)}-01` },
  );
  await service.pending(run);
  await service.kill('SIGTERM');
  await service.start();
  await approveNext(service, run);
  await until('the run’s own span', () => traceOf(traceId).some(({ name }) => name === 'invoke_agent clerk'));

  const under = (id: string): any[] =>
    traceOf(traceId)
      .filter((span) => span.parentSpanId === id)
      .sort((a, b) => Number(BigInt(a.endTimeUnixNano) - BigInt(b.endTimeUnixNano)));
  const [request] = under('cd'.repeat(8));
  const [root] = under(request.spanId);
  const steps = under(root.spanId);
  expect([request.name, root.name]).toEqual(['POST /v1/runs', 'invoke_agent clerk']);
  const chat = 'chat small-1';
  expect(steps.map(({ name }) => name).sort()).toEqual([
    'approval',
    chat,
    chat,
    chat,
    'execute_tool delegate',
    'execute_tool delegate',
    'execute_tool pay',
    'invoke_agent free',
  ]);
  expect(
    under(steps.find(({ name }) => name === 'invoke_agent free').spanId).map(({ name }) => name),
  ).toEqual([chat, 'execute_tool look', chat]);
  expect(attributesOf(steps[0])).toMatchObject({
    'gen_ai.provider.name': 'openai',
    'gen_ai.request.model': 'small-1',
    'gen_ai.usage.output_tokens': 5,
    'perdure.run.id': run.id,
  });
  expect(JSON.stringify(spans)).not.toContain('zebra');
  expect(
    service.stderr.split('\n').find((line) => line.includes('run ended') && line.includes(run.id)),
  ).toContain(`"trace_id":"${traceId}"`);

  expect(await summariesOf(service, run)).toEqual([
    'clerk',
    '1: model',
    '2: pay',
    '3: model',
    '4: delegate',
    'free',
    '4: delegate',
    '5: model',
  ]);
});

test('content is in the spans once it is asked for', async () => {
  await service.kill('SIGTERM');
  service.env.OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT = 'true';
  await service.start();
  const run = await service.complete(outside.task(use('look', { n: 7 }), answer('giraffe')));
  const own = () => spans.map(attributesOf).filter((attributes) => attributes['perdure.run.id'] === run.id);
  await until('its spans', () => own().length === 4);
  expect(own()[1]).toMatchObject({
    'gen_ai.tool.call.arguments': '{"n":7}',
    'gen_ai.tool.call.result': 'look did {"n":7}',
  });
  expect(JSON.parse(own()[2]!['gen_ai.output.messages'])).toEqual([
    { role: 'assistant', parts: [{ type: 'text', content: 'giraffe' }], finish_reason: 'stop' },
  ]);
});

test('spans go as protobuf by default, and a stop sends those that are waiting', async () => {
  await service.kill('SIGTERM');
  Object.assign(service.env, { OTEL_EXPORTER_OTLP_PROTOCOL: undefined, OTEL_BSP_SCHEDULE_DELAY: '600000' });
  await service.start();
  const traceId = 'ef'.repeat(16);
  const run = await service.post(
    '/v1/runs',
    { agent: 'clerk', input: outside.task(answer('ok')).input },
    { traceparent: `00-${traceId}-${'cd'.repeat(8)}-01` },
  );
  await service.reach(run, 'completed');
  await service.kill('SIGTERM');

  const field = (number: number, bytes: Buffer) => Buffer.from([number * 8 + 2, bytes.length, ...bytes]);
  // In OTLP's `Span`, the trace id is field 1 and the name is field 5.
  const fields = [
    field(1, Buffer.from(traceId, 'hex')),
    ...['POST /v1/runs', 'invoke_agent clerk', 'chat small-1'].map((name) => field(5, Buffer.from(name))),
  ];
  expect(fields.filter((bytes) => !Buffer.concat(protobufs).includes(bytes))).toEqual([]);
});
