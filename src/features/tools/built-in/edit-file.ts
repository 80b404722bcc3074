// The tool that replaces a passage of a file.
import { z } from 'zod';
import { REDACTED } from '../../../domain/redaction.js';
import { defineBuiltIn } from '../../shared/built-in.js';
import { Path, readWholeText } from './files.js';
import { type Span, describeNearest, linesOfSpans, showChanges } from './passages.js';

const MAX_LINES_NAMED = 10;

const Edit = z.object({
  path: Path,
  old_text: z.string().min(1),
  new_text: z.string(),
  replace_all: z.boolean().optional(),
});

export const editFile = defineBuiltIn({
  name: 'edit_file',
  description: 'Replace exact, unique text in a file.',
  parameters: Edit,
  effect: 'workspace',
  workspace: 'writes',
  edit: (args) => ({ path: args.path, apply: (text) => applyEdit(text, args).edited }),
  async run(args, { workspace, redact, origin }) {
    const text = await readWholeText(await workspace.files(), args.path);
    if (args.old_text.includes(REDACTED) && !text.includes(REDACTED))
      throw new Error(
        `${REDACTED} stands for a secret, and is not in the file. Match only the text beside it.`,
      );
    // Lines are shown as `read_file` shows them, since a secret may start above them.
    const shown = (whole: string) => redact(whole, { keepsLines: true });
    const { edited, changes } = applyEdit(text, args, origin.isByStrategy ? undefined : shown);
    await workspace.writeFile(args.path, Buffer.from(edited));

    const done = `Replaced ${changes.length === 1 ? 'one place' : `${changes.length} places`} in ${args.path}.`;
    return origin.isByStrategy
      ? done
      : `${done}\n${showChanges(shown(edited), linesOfSpans(edited, changes))}`;
  },
});

/** With `shown`, which gives the text as a model may see it, an error also says where to look. */
function applyEdit(
  text: string,
  { path, old_text, new_text, replace_all }: z.infer<typeof Edit>,
  shown?: (text: string) => string,
) {
  const spans = findSpans(text, old_text);
  if (spans.length === 0) {
    const nearest = shown && describeNearest(shown(text), old_text);
    const advice = nearest ?? 'Read the file again, and mind its spaces and tabs.';
    throw new Error(`old_text is not in "${path}". ${advice}`);
  }
  if (spans.length > 1 && !replace_all) {
    const lines = [...new Set(linesOfSpans(text, spans.slice(0, MAX_LINES_NAMED)).map(({ first }) => first))];
    const where = `${lines.length === 1 ? 'line' : 'lines'} ${lines.join(', ')}${spans.length > MAX_LINES_NAMED ? ', …' : ''}`;
    throw new Error(
      `old_text is in "${path}" ${spans.length} times${shown ? ` (${where})` : ''}. Give more of the text around it, or set replace_all.`,
    );
  }
  return replaceSpans(text, spans, new_text);
}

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
function replaceSpans(text: string, spans: Span[], replacement: string): { edited: string; changes: Span[] } {
  const withLf = toLf(replacement);
  const withCrLf = withLf.replaceAll('\n', '\r\n');
  const lastLineEnd = text.lastIndexOf('\n');
  const changes: Span[] = [];
  let [edited, from, lineEnd] = ['', 0, -1];
  for (const [start, end] of spans) {
    if (lineEnd < start) lineEnd = start > lastLineEnd ? lastLineEnd : text.indexOf('\n', start);
    const added = text[lineEnd - 1] === '\r' ? withCrLf : withLf;
    edited += text.slice(from, start) + added;
    changes.push([edited.length - added.length, edited.length]);
    from = end;
  }
  return { edited: edited + text.slice(from), changes };
}
