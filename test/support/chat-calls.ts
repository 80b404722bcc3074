// Calls to a model, written out or generated.
import fc from 'fast-check';
import type { ModelSpec } from '../../src/domain/definition.js';
import type {
  CallResult,
  Image,
  ModelReply,
  ToolCall,
  TranscriptEntry,
} from '../../src/domain/transcript.js';
import type { ModelCall, Prompt } from '../../src/models/provider.js';

export const SEEDED = { seed: 4, numRuns: 100 };
export const IMAGE: Image = { media_type: 'image/png', hash: 'h' };

export const user = (text: string, images?: Image[]): TranscriptEntry => ({ role: 'user', text, images });

/** A call may be given as just its id. */
export function turn(
  fields: Partial<Omit<ModelReply, 'calls'>> & { calls?: (ToolCall | string)[] },
  results?: CallResult[],
): TranscriptEntry {
  const calls = (fields.calls ?? []).map((call) =>
    typeof call === 'string' ? { id: call, name: 'f', arguments: '{}' } : call,
  );
  return {
    role: 'assistant',
    reply: { provider: 'mock', model: 'm', text: '', stop: 'end', ...fields, calls },
    results: results ?? calls.map(() => ({ text: 'ok', isError: false })),
  };
}

export function callWith(prompt: Partial<Prompt> = {}, model: Partial<ModelSpec> = {}): ModelCall {
  return {
    model: {
      name: 'm',
      provider: 'mock',
      id: 'm',
      context_window: null,
      max_output_tokens: 99,
      price: null,
      params: {},
      ...model,
    },
    prompt: { instructions: '', tools: [], transcript: [user('task')], ...prompt },
    maxOutputTokens: 99,
    signal: new AbortController().signal,
    imageData: () => 'AAAA',
    onChunk: () => {},
  };
}

export const cutPoints = fc.array(fc.nat(), { maxLength: 12 });

/** Cuts anywhere, even within a character. */
export function cut<T extends string | Buffer>(whole: T, points: number[]): T[] {
  const starts = [...new Set([0, ...points.map((point) => point % whole.length)])].sort((a, b) => a - b);
  return starts.map(
    (start, n) =>
      (typeof whole === 'string'
        ? whole.slice(start, starts[n + 1])
        : whole.subarray(start, starts[n + 1])) as T,
  );
}

const anyText = fc.oneof(
  fc.constantFrom('', ' \n', 'half \ud83d'),
  fc.string({ unit: 'grapheme', maxLength: 5 }),
);
const anyImages = fc.constantFrom<Image[] | undefined>(undefined, [], [IMAGE], [IMAGE, IMAGE]);

const anyCall = fc.record({
  id: fc.constantFrom('', 'abcDEF123', 'abcDEF456', 'c00000001'),
  name: fc.constantFrom('f', '', 'a.b c', 'n'.repeat(70)),
  arguments: fc.constantFrom('', '{}', '{"n":', '[1]', '\u00a0{"n":"\ud83d"}'),
  result: fc.record({ text: anyText, isError: fc.boolean(), images: anyImages }),
});

const anyTurn = fc
  .record({
    provider: fc.constantFrom('mock', 'mock', 'other'),
    text: anyText,
    stop: fc.constantFrom('end', 'length', 'refusal', 'pause', 'cut_off'),
    made: fc.array(anyCall, { maxLength: 3 }),
    kept: fc.constantFrom('nothing', 'reasoning', 'items', 'stale items'),
  })
  .map(({ made, kept, ...reply }) => {
    const calls = made.map(({ result: _result, ...call }) => ({
      ...call,
      id: reply.provider === 'mock' ? call.id : `toolu.${call.id.repeat(9)}`,
    }));
    const thought = { type: 'reasoning', id: 'rs', summary: [], encrypted_content: 'e' };
    const output = [
      thought,
      ...(reply.text
        ? [{ type: 'message', id: 'msg', content: [{ type: 'output_text', text: reply.text }] }]
        : []),
      ...(kept === 'items' ? calls : [...calls, {}]).map(() => ({ type: 'function_call', id: 'fc' })),
      thought,
    ];
    const extra = {
      nothing: undefined,
      reasoning: { reasoning_content: 'r' },
      items: { output },
      'stale items': { output },
    }[kept];
    return turn(
      { ...reply, calls, extra },
      made.map(({ result }) => result),
    );
  });

const anyUser = fc.tuple(anyText, anyImages).map((parts) => user(...parts));

function mayEndOn(entry: TranscriptEntry): boolean {
  return entry.role === 'user' || entry.reply.calls.length > 0 || entry.reply.stop === 'pause';
}

/** All that `Prompt` allows. */
export const anyPrompt: fc.Arbitrary<Prompt> = fc.record({
  instructions: anyText,
  tools: fc.subarray([{ name: 'f', description: 'Does f', parameters: { type: 'object' } }]),
  outputSchema: fc.constantFrom(undefined, { type: 'object' }, { type: 'array' }),
  transcript: fc
    .tuple(anyUser, fc.array(fc.oneof(anyUser, anyTurn, anyTurn), { maxLength: 6 }))
    .map(([first, rest]) => [first, ...rest.slice(0, rest.findLastIndex(mayEndOn) + 1)]),
});
