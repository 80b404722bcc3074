import { readFileSync } from 'node:fs';
import type { JsonObject } from '../../domain/json.js';
import { cutMiddle } from '../../domain/text.js';
import type { TranscriptEntry } from '../../domain/transcript.js';
import type { Provider } from '../../platform/models/provider.js';

interface Line {
  text: string;
  call?: { name: string; args: JsonObject };
}

const DISCLAIMER =
  'This answer is scripted: the demo has no model, though its workflow, tools and approval are real. ' +
  'For a real agent, set OPENAI_API_KEY or ANTHROPIC_API_KEY, or start with --model ollama/NAME.';

const ANALYSIS = `import collections, csv

revenue = collections.Counter()
for row in csv.DictReader(open("sales.csv")):
    revenue[row["region"]] += float(row["revenue"])

lines = ["# Sales by region (made-up figures)", "", "| Region | Revenue |", "| --- | --- |"]
lines += [f"| {region} | {total:,.2f} |" for region, total in revenue.most_common()]
report = "\\n".join(lines + ["", f"Total: {sum(revenue.values()):,.2f}"])
open("report.md", "w").write(report + "\\n")
print(report)
`;

function nextLine(transcript: TranscriptEntry[]): Line {
  const turns = transcript.flatMap((entry) => (entry.role === 'assistant' ? [entry] : []));
  // In a thread, each run does the task afresh.
  const sinceLastAnswer = turns.slice(turns.findLastIndex(({ results }) => results.length === 0) + 1);
  const resultOf = (tool: string) =>
    sinceLastAnswer.find(({ reply }) => reply.calls[0]?.name === tool)?.results[0];
  const [written, analysed, counted, published] = ['write_file', 'python', 'count_words', 'publish'].map(
    resultOf,
  );
  const use = (text: string, name: string, args: JsonObject): Line => ({ text, call: { name, args } });

  if (!written) {
    const content = readFileSync(new URL('sales.csv', import.meta.url), 'utf8');
    const args = { path: 'sales.csv', content };
    return use('I will put the sample sales figures in the workspace.', 'write_file', args);
  }
  if (!analysed) return use('Now I will analyse them in the sandbox.', 'python', { code: ANALYSIS });
  const task = transcript.find((entry) => entry.role === 'user')?.text ?? '';
  if (analysed.isError && !counted)
    return use('No code can run here, so I will count the words of the task.', 'count_words', { text: task });
  if (!published) {
    const note = counted ? `"${cutMiddle(task, 200)}" has ${counted.text} words.` : analysed.text;
    return use('Publishing needs your approval.', 'publish', { note });
  }
  const work = counted
    ? `I counted the words of the task and did not analyse sales.csv. ${analysed.text}`
    : 'I analysed sales.csv and wrote report.md.';
  const outcome = `${published.isError ? 'Nothing was published. ' : ''}${published.text}`;
  return { text: [work, outcome, DISCLAIMER].join('\n\n') };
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
