// Calls to a model, generated.
import fc from 'fast-check';
import { Effort } from '../../src/domain/definition.js';
import type { Image, ModelReply, TranscriptEntry } from '../../src/domain/transcript.js';
import type { Prompt } from '../../src/domain/prompt.js';
import type { ModelCall } from '../../src/platform/models/provider.js';
import { IMAGE, TOOL, callTo, turn, user } from './model-calls.js';

export const SEEDED = { seed: 4, numRuns: 100 };

export const anyCuts = fc.array(fc.nat(), { maxLength: 12 });
export const anyWords = fc.string({ unit: 'grapheme', minLength: 1, maxLength: 12 });
export const anyEffort = fc.constantFrom(undefined, ...Effort.options);

const anyText = fc.oneof(
  fc.constantFrom('', ' \n', '\u0085', '\ud83d', 'half \ud83d', '\\ud83d', 'a\0', 'Hello'),
  fc.oneof(fc.string(), anyWords),
);
const anyImages = fc.constantFrom<Image[] | undefined>(undefined, [], [IMAGE], [IMAGE, IMAGE]);
const anyUser = fc.tuple(anyText, anyImages).map((parts) => user(...parts));
const anyId = fc.oneof(fc.constantFrom('', 'a', 'c00000001', 'functions.f:0', 'x'.repeat(99)), anyText);
const anyName = fc.oneof(fc.constantFrom('f', '', 'a.b c', 'n'.repeat(200)), anyText);
const anyArguments = fc.oneof(
  fc.constantFrom('', '{}', '{"n":1}', '{"n":', '[1]', 'null'),
  fc.constantFrom('\u00a0{"n":"\ud83d"}', '{"\\ud83d":"\\\\\\udc00"}'),
  anyText,
);
const anyResult = fc.record({ text: anyText, isError: fc.boolean(), images: anyImages });

/** The model that is asked, and what its own replies may hold. */
interface Own {
  model: string;
  ids?: fc.Arbitrary<string>;
  extras?: ModelReply['extra'][];
}

/** The items that Responses keeps with a reply. */
function outputOf(text: string, callCount: number) {
  const thought = { type: 'reasoning', id: 'rs', summary: [], encrypted_content: 'e' };
  const said = text ? [{ type: 'message', id: 'msg', content: [{ type: 'output_text', text }] }] : [];
  const calls = Array.from({ length: callCount }, () => ({ type: 'function_call', id: 'fc' }));
  return { output: [thought, ...said, ...calls, thought] };
}

function anyTurn({ model, ids = anyId, extras = [] }: Own): fc.Arbitrary<TranscriptEntry> {
  const by = (provider: string, model: string, id: fc.Arbitrary<string>) =>
    fc
      .record({
        text: fc.oneof(fc.constant('Hello'), anyText),
        stop: fc.constantFrom('end', 'end', 'length', 'refusal', 'pause', 'cut_off'),
        made: fc.array(fc.tuple(fc.record({ id, name: anyName, arguments: anyArguments }), anyResult), {
          maxLength: 3,
        }),
      })
      .chain(({ made, ...reply }) => {
        const calls = made.map(([call]) => call);
        const results = made.map(([, result]) => result);
        const [items, staleItems] = [0, 1].map((more) => outputOf(reply.text, calls.length + more));
        return fc
          .constantFrom<ModelReply['extra']>(
            undefined,
            { reasoning_content: 'r' },
            items,
            staleItems,
            ...extras,
            ...extras,
          )
          .map((extra) => turn({ ...reply, provider, model, calls, extra }, results));
      });
  return fc.oneof(
    { arbitrary: by('mock', model, ids), weight: 3 },
    by('other', model, anyId),
    by('mock', 'other', anyId),
  );
}

function mayEndOn(entry: TranscriptEntry): boolean {
  return entry.role === 'user' || entry.reply.calls.length > 0 || entry.reply.stop === 'pause';
}

/** All that `Prompt` allows. */
export function anyPrompt(own: Own): fc.Arbitrary<Prompt> {
  const anyEntry = fc.oneof(anyUser, { arbitrary: anyTurn(own), weight: 2 });
  return fc.record({
    instructions: anyText,
    tools: fc.constantFrom<Prompt['tools']>(
      [],
      [TOOL],
      [{ ...TOOL, description: '\ud83d', parameters: { anyOf: [{}] } }],
    ),
    outputSchema: fc.constantFrom(undefined, { type: 'object' }, { type: 'array' }),
    transcript: fc
      .tuple(anyUser, fc.array(anyEntry, { maxLength: 6 }))
      .map(([first, rest]) => [first, ...rest, ...(rest.slice(-1).every(mayEndOn) ? [] : [first])]),
  });
}

/** Any call that the provider interface allows. `extras` are what the model's own replies may hold. */
export function anyCall(modelIds: string[], extras: ModelReply['extra'][]): fc.Arbitrary<ModelCall> {
  const anyCap = fc.constantFrom(1, 1024, 1400, 64_000);
  const callsTo = (model: string) =>
    fc
      .tuple(anyPrompt({ model, extras }), anyEffort, anyCap)
      .map(([prompt, effort, maxOutputTokens]) =>
        callTo(model, { ...prompt, maxOutputTokens, model: { effort } }),
      );
  return fc.oneof(...modelIds.map(callsTo));
}
