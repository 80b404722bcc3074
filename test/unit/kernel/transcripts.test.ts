import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { sizeOf, weightOf } from '../../../src/kernel/journal/size.js';
import { planCompaction } from '../../../src/kernel/model/compaction.js';
import { ROOT_CALLER } from '../../../src/kernel/tenants/keys.js';
import { getRun } from '../../../src/kernel/views/runs.js';
import { buildRequest as anthropic } from '../../../src/platform/models/anthropic/adapter.js';
import { buildRequest as bedrock } from '../../../src/platform/models/bedrock/request.js';
import { buildChatRequest as chat } from '../../../src/platform/models/openai/chat-request.js';
import type { ModelCall, Provider } from '../../../src/platform/models/provider.js';
import { buildResponsesRequest as responses } from '../../../src/platform/models/openai/responses-request.js';
import { ProviderSettings } from '../../../src/platform/models/settings.js';
import { assertValidAnthropicRequest } from '../../support/anthropic.js';
import { assertValidBedrockRequest } from '../../support/bedrock.js';
import { assertValidChatRequest } from '../../support/chat-validator.js';
import { describeEachDatabase } from '../../support/databases.js';
import { useCleanup, useOutside } from '../../support/hooks.js';
import { openServices, isCurrent } from '../../support/in-process.js';
import { configFor } from '../../support/outside.js';
import { assertValidResponsesRequest } from '../../support/responses-validator.js';

const outside = useOutside();
const defer = useCleanup();
const signal = new AbortController().signal;
const onWire = (body: object) => JSON.parse(JSON.stringify(body));

function assertValidEverywhere(call: ModelCall): void {
  const settings = (type: string) =>
    ProviderSettings.parse({ type, ...(type === 'bedrock' && { region: 'us-east-1' }) });
  const to = (provider: string, id: string) => ({ ...call, model: { ...call.model, provider, id } });
  assertValidChatRequest(onWire(chat(settings('openai'), call)));
  assertValidChatRequest(onWire(chat(settings('mistral'), to('mistral', 'm'))), 'mistral');
  assertValidResponsesRequest(onWire(responses(settings('openai-responses'), to('responses', 'gpt-5'))));
  assertValidAnthropicRequest(onWire(anthropic(settings('anthropic'), to('anthropic', 'claude-sonnet-4-5'))));
  assertValidBedrockRequest(
    onWire(bedrock(settings('bedrock'), to('bedrock', 'anthropic.claude-sonnet-4-5'))),
  );
}

const anyText = fc
  .tuple(fc.constantFrom('', ' ', 'word ', '😀', '\0\ud83d'), fc.constantFrom(1, 1, 40, 900))
  .map(([piece, times]) => piece.repeat(times));
const anyCall = fc.record({
  id: fc.constantFrom('', 'a', 'functions.look:0'),
  name: fc.constantFrom('look', 'look', 'pay', 'no such'),
  arguments: fc.constantFrom('{}', '', '{"n":', '{"n":1}'),
});
const anyTurn = fc.record({
  text: anyText,
  calls: fc.array(anyCall, { maxLength: 3 }),
  result: anyText,
  /** How many of its calls are made before the run is cancelled. */
  cancelAfter: fc.option(fc.nat(2), { freq: 2 }),
  summary: anyText,
});

describeEachDatabase((database) => {
  test('after any cancels and compactions, every request of a thread holds its task and is valid for every provider', async () => {
    const config = configFor(outside);
    Object.assign(config.models.small, { context_window: 2500, max_output_tokens: 200 });
    const services = await openServices(defer, database, config);
    const seen = { summaries: 0, cancels: 0, requests: 0 };

    const property = fc.asyncProperty(fc.array(anyTurn, { minLength: 6, maxLength: 12 }), async (turns) => {
      let [runId, thread_id, step] = ['', undefined as string | undefined, 1];
      for (const [index, turn] of turns.entries()) {
        if (!runId) {
          runId = await services.submissions.submit(ROOT_CALLER, {
            agent: 'free',
            input: `the task of ${index}`,
            thread_id,
          });
          [thread_id, step] = [(await getRun(services.store, 'default', runId)).thread_id, 1];
        }
        const complete: Provider['complete'] = async (call) => {
          assertValidEverywhere(call);
          const isSummary = call.prompt.tools.length === 0;
          seen[isSummary ? 'summaries' : 'requests'] += 1;
          if (!isSummary)
            expect(
              call.prompt.transcript.filter((entry) => entry.role === 'user' && entry.isTask),
            ).toHaveLength(1);
          const said = isSummary ? { text: turn.summary, calls: [] } : { text: turn.text, calls: turn.calls };
          return { ok: true, reply: { provider: 'mock', model: 'small-1', stop: 'end', ...said } };
        };
        services.config.models.provider = () => ({ retryForMs: 0, complete });
        outside.tools.look = () => turn.result;

        let verdict: any;
        for (let tries = 0; !verdict || verdict.kind === 'unfinished'; step = verdict.nextStep) {
          expect(++tries).toBeLessThan(4);
          verdict = await services.modelSteps.run({ runId, step }, signal, isCurrent);
        }
        for (const call of verdict.calls?.slice(0, turn.cancelAfter ?? undefined) ?? [])
          await services.toolSteps.run({ runId, step: call.step }, signal, isCurrent);
        if (verdict.kind === 'calls' && turn.cancelAfter === null) continue;
        seen.cancels += verdict.kind === 'calls' ? 1 : 0;
        await services.finalizer.finalize(
          runId,
          verdict.kind === 'answer' ? { status: 'completed', step: verdict.step } : { status: 'cancelled' },
        );
        runId = '';
      }
    });
    await fc.assert(property, { seed: 7860, numRuns: 20 });
    expect(Math.min(...Object.values(seen))).toBeGreaterThan(10);
  });
});

test('a compaction that is worth making is not needed again at once, and drops only whole turns from the start', () => {
  const entry = fc.tuple(anyText, fc.array(anyText, { maxLength: 3 })).map(([text, results]) => ({
    role: 'assistant' as const,
    reply: {
      provider: 'p',
      model: 'm',
      text,
      stop: 'end' as const,
      calls: results.map(() => ({ id: 'a', name: 'f', arguments: '{}' })),
    },
    results: results.map((result) => ({ text: result, isError: false })),
  }));
  const property = fc.property(
    fc.array(entry, { minLength: 1, maxLength: 30 }),
    fc.integer({ min: 5000, max: 30_000 }),
    (turns, capacity) => {
      const task = { role: 'user' as const, text: 'the task', isTask: true };
      const prompt = { instructions: '', tools: [], transcript: [task, ...turns] };
      fc.pre(weightOf(sizeOf(prompt)) > capacity * 1.2);
      const { dropped, pinned, kept, summaryChars } = planCompaction(prompt, capacity)!;
      expect(
        [...pinned, ...dropped, ...kept].map((each) => (each.role === 'user' ? each : each.reply)),
      ).toEqual([task, ...turns.map(({ reply }) => reply)]);
      expect(
        weightOf(sizeOf({ ...prompt, transcript: [...pinned, ...kept] })) + summaryChars,
      ).toBeLessThanOrEqual(capacity + 1);
    },
  );
  fc.assert(property, { seed: 7860, numRuns: 100 });
});
