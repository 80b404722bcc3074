import { z } from 'zod';
import { defineBuiltIn } from '../built-in.js';
import { Path, readWholeText } from './text-file.js';
import { REDACTED } from '../../domain/redaction.js';

const Arguments = z.object({
  path: Path,
  old_text: z.string().min(1),
  new_text: z.string(),
  replace_all: z.boolean().optional(),
});

export const editFile = defineBuiltIn({
  name: 'edit_file',
  description:
    'Replace a passage of a text file. old_text must match exactly, and in one place only unless replace_all is set.',
  parameters: Arguments,
  effect: 'workspace',
  workspace: 'writes',
  edit: (args) => ({ path: args.path, apply: (text) => applyEdit(text, args).edited }),
  async run(args, { workspace }) {
    const text = await readWholeText(await workspace.files(), args.path);
    if (args.old_text.includes(REDACTED) && !text.includes(REDACTED))
      throw new Error(
        `${REDACTED} stands for a secret, and is not in the file. Match only the text beside it.`,
      );
    const { edited, places } = applyEdit(text, args);
    await workspace.writeFile(args.path, Buffer.from(edited));
    return `Replaced ${places === 1 ? 'one place' : `${places} places`} in ${args.path}.`;
  },
});

function applyEdit(text: string, { path, old_text, new_text, replace_all }: z.infer<typeof Arguments>) {
  const spans = findSpans(text, old_text);
  if (spans.length === 0)
    throw new Error(`old_text is not in "${path}". Read the file again, and mind its spaces and tabs.`);
  if (spans.length > 1 && !replace_all) {
    throw new Error(
      `old_text is in "${path}" ${spans.length} times. Give more of the text around it, or set replace_all.`,
    );
  }
  return { edited: replaceSpans(text, spans, new_text), places: spans.length };
}

type Span = [start: number, end: number];

const toLf = (text: string) => text.replaceAll('\r\n', '\n');

/** Where `passage` stands in `text`, whichever line endings either has. */
function findSpans(text: string, passage: string): Span[] {
  const [plain, wanted] = [toLf(text), toLf(passage)];
  let [inText, inPlain] = [0, 0];
  const advanceTo = (index: number) => {
    for (; inPlain < index; inPlain++) inText += text.startsWith('\r\n', inText) ? 2 : 1;
    return inText;
  };
  const spans: Span[] = [];
  for (let at = plain.indexOf(wanted); at >= 0; at = plain.indexOf(wanted, at + wanted.length)) {
    spans.push([advanceTo(at), advanceTo(at + wanted.length)]);
  }
  return spans;
}

/** New lines end as the line that they go into does. Every other byte stays as it was. */
function replaceSpans(text: string, spans: Span[], replacement: string): string {
  const withLf = toLf(replacement);
  const withCrLf = withLf.replaceAll('\n', '\r\n');
  const lastLineEnd = text.lastIndexOf('\n');
  let [edited, from, lineEnd] = ['', 0, -1];
  for (const [start, end] of spans) {
    if (lineEnd < start) lineEnd = start > lastLineEnd ? lastLineEnd : text.indexOf('\n', start);
    edited += text.slice(from, start) + (text[lineEnd - 1] === '\r' ? withCrLf : withLf);
    from = end;
  }
  return edited + text.slice(from);
}
