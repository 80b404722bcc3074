import type { JsonObject } from '../domain/json.js';
import { cutMiddle } from '../domain/text.js';
import type { TranscriptEntry } from '../domain/transcript.js';
import type { Provider } from '../models/provider.js';

interface Line {
  text: string;
  call?: { name: string; args: JsonObject };
}

const DISCLAIMER =
  'This answer is scripted: the demo has no model, though its workflow, tools and approval are real. ' +
  'For a real agent, set OPENAI_API_KEY or start with --model ollama/NAME.';

function nextLine(transcript: TranscriptEntry[]): Line {
  const task = transcript.findLast((entry) => entry.role === 'user')?.text ?? '';
  const [counted, published] = transcript.flatMap((entry) =>
    entry.role === 'assistant' ? entry.results : [],
  );
  if (!counted)
    return {
      text: 'I will count the words of the task.',
      call: { name: 'count_words', args: { text: task } },
    };
  if (!published) {
    const note = `"${cutMiddle(task, 200)}" has ${counted.text} words.`;
    return { text: 'Publishing needs your approval.', call: { name: 'publish', args: { note } } };
  }
  return { text: `${published.isError ? 'Nothing was published. ' : ''}${published.text}\n\n${DISCLAIMER}` };
}

export const scriptedModel: Provider = {
  retryForMs: 0,
  complete({ model, prompt, onChunk }) {
    const { text, call } = nextLine(prompt.transcript);
    onChunk(text);
    return Promise.resolve({
      ok: true,
      reply: {
        provider: model.provider,
        model: model.id,
        text,
        calls: call ? [{ id: '', name: call.name, arguments: JSON.stringify(call.args) }] : [],
        stop: 'end',
        usage: { fresh_input: 0, cached_input: 0, cache_write: 0, output: 0 },
      },
    });
  },
};
