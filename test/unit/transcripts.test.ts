import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { planCompaction } from '../../src/context/compaction.js';
import { sizeOf, weightOf } from '../../src/context/size.js';
import { buildRequest as anthropic } from '../../src/models/anthropic/request.js';
import { buildRequest as bedrock } from '../../src/models/bedrock/request.js';
import { buildRequest as chat } from '../../src/models/openai/request.js';
import type { ModelCall, Provider } from '../../src/models/provider.js';
import { buildRequest as responses } from '../../src/models/responses/request.js';
import { ProviderSettings } from '../../src/models/settings.js';
import { finalize } from '../../src/runs/finalize.js';
import { runModelStep } from '../../src/runs/model-step.js';
import { getRun } from '../../src/runs/read/runs.js';
import { submitRun } from '../../src/runs/submit.js';
import { runToolStep } from '../../src/runs/tool-step.js';
import { assertValidAnthropicRequest } from '../support/anthropic.js';
import { assertValidBedrockRequest } from '../support/bedrock.js';
import { assertValidChatRequest } from '../support/chat-validator.js';
import { describeEachDatabase } from '../support/databases.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { openServices } from '../support/in-process.js';
import { configFor } from '../support/outside.js';
import { assertValidResponsesRequest } from '../support/responses-validator.js';
import { ROOT_CALLER } from '../../src/tenants/keys.js';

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
  test('D5, D6: after any cancels and compactions, every request of a thread holds its task and is valid for every provider', async () => {
    const config = configFor(outside);
    Object.assign(config.models.small, { context_window: 2500, max_output_tokens: 200 });
    const services = await openServices(defer, database, config);
    const seen = { summaries: 0, cancels: 0, requests: 0 };

    const property = fc.asyncProperty(fc.array(anyTurn, { minLength: 6, maxLength: 12 }), async (turns) => {
      let [runId, thread_id, step] = ['', undefined as string | undefined, 1];
      for (const [index, turn] of turns.entries()) {
        if (!runId) {
          runId = await submitRun(services, ROOT_CALLER, {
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
        services.config.provider = () => ({ retryForMs: 0, complete });
        outside.tools.look = () => turn.result;

        let verdict: any;
        for (let tries = 0; !verdict || verdict.kind === 'unfinished'; step = verdict.nextStep) {
          expect(++tries).toBeLessThan(4);
          verdict = await runModelStep(services, { runId, step }, signal);
        }
        for (const call of verdict.calls?.slice(0, turn.cancelAfter ?? undefined) ?? [])
          await runToolStep(services, { runId, step: call.step }, signal);
        if (verdict.kind === 'calls' && turn.cancelAfter === null) continue;
        seen.cancels += verdict.kind === 'calls' ? 1 : 0;
        await finalize(
          services,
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
