import type OpenAI from 'openai';
import type { Run } from '../../domain/run.js';
import { Draft } from '../draft.js';
import type { Exchange } from '../exchange.js';
import { describeWaits, standingOf, watchRun } from '../standing.js';
import { aside } from './asides.js';
import { whyNoAnswer } from './errors.js';
import { Typewriter } from './typewriter.js';

type Delta = OpenAI.ChatCompletionChunk.Choice.Delta & { reasoning_content?: string };

function headOf({ id, agent, created_at, thread_id }: Run) {
  return { id, created: Math.floor(Date.parse(created_at) / 1000), model: agent, thread_id };
}

function usageOf({ usage: { input_tokens, output_tokens, cost_usd, unpriced } }: Run) {
  return {
    prompt_tokens: input_tokens,
    completion_tokens: output_tokens,
    total_tokens: input_tokens + output_tokens,
    cost_usd,
    ...(unpriced && { unpriced }),
  };
}

export async function completionOf(exchange: Exchange, run: Run): Promise<OpenAI.ChatCompletion> {
  const content = (await Draft.of(exchange, run.id)).textOf(run.output);
  return {
    ...headOf(run),
    object: 'chat.completion',
    choices: [
      {
        index: 0,
        message: { role: 'assistant', content, refusal: null },
        finish_reason: 'stop',
        logprobs: null,
      },
    ],
    usage: usageOf(run),
  };
}

/** The frames of a streamed reply. */
export async function* framesOf(
  exchange: Exchange,
  runId: string,
  withUsage: boolean,
): AsyncGenerator<string> {
  const head = {
    ...headOf((await standingOf(exchange, runId)).run),
    object: 'chat.completion.chunk' as const,
  };
  const frame = (data: OpenAI.ChatCompletionChunk | { error: object }) => `data: ${JSON.stringify(data)}\n\n`;
  const chunk = (delta: Delta, finish_reason: 'stop' | null = null) =>
    frame({
      ...head,
      choices: [{ index: 0, delta, finish_reason, logprobs: null }],
      ...(withUsage && { usage: null }),
    });
  yield chunk({ role: 'assistant', content: '' });

  const draft = await Draft.of(exchange, runId);
  const typewriter = new Typewriter();
  const told = new Set<string>();
  for await (const { events, standing } of watchRun(exchange, runId)) {
    for (const event of events) {
      draft.take(event);
      if (event.type !== 'model.completed' || event.data.calls === 0) continue;
      // Words that came with calls stand, and the next turn's follow them.
      typewriter.show(draft.text);
      typewriter.endParagraph();
      draft.text = '';
    }
    typewriter.show(draft.text);
    for (const line of describeWaits(standing).filter((each) => !told.has(each))) {
      told.add(line);
      // JSON must stay JSON.
      if (draft.hasSchema) yield chunk({ reasoning_content: aside(line) });
      else typewriter.interject(line);
    }
    const content = typewriter.take();
    if (content) yield chunk({ content });
  }

  const standing = await standingOf(exchange, runId);
  if (standing.run.status !== 'completed') return void (yield frame(whyNoAnswer(standing, true).body));
  typewriter.show(draft.textOf(standing.run.output), { isWhole: true });
  const content = typewriter.take();
  if (content) yield chunk({ content });
  yield chunk({}, 'stop');
  if (withUsage) yield frame({ ...head, choices: [], usage: usageOf(standing.run) });
  yield 'data: [DONE]\n\n';
}
