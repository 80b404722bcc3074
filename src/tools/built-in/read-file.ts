import { z } from 'zod';
import { cutMiddle } from '../../domain/text.js';
import { defineBuiltIn } from '../built-in.js';
import { Path, readBytes, textOfFile } from './text-file.js';
import { imageTypeOf } from '../../context/images.js';

/** Under the cut that every result gets, so that a page has no hole in it. */
const PAGE_CHARS = 50_000;

export const readFile = defineBuiltIn({
  name: 'read_file',
  description: 'Read a text file or some of its lines, or look at an image.',
  parameters: z.object({
    path: Path,
    start_line: z.int().min(1).default(1),
    end_line: z.int().min(1).optional().describe('The last line to return'),
  }),
  effect: 'read',
  workspace: 'reads',
  async run({ path, start_line: start, end_line: end = Infinity }, call) {
    const bytes = await readBytes(await call.workspace.files(), path);
    if (imageTypeOf(bytes)) {
      call.showImage(bytes);
      return `${path} is an image of ${bytes.length} bytes.`;
    }
    const text = call.redact(textOfFile(bytes, path), { keepsLines: true });
    if (text === '') return '(The file is empty.)';
    if (end < start) throw new Error('end_line is before start_line.');

    let page = '';
    let last = start - 1;
    let count = 0;
    for (let from = 0, to; from < text.length; from = to) {
      to = text.indexOf('\n', from) + 1 || text.length;
      count += 1;
      if (count !== last + 1 || count > end || (page !== '' && page.length + to - from > PAGE_CHARS))
        continue;
      page += cutMiddle(text.slice(from, to), PAGE_CHARS);
      last = count;
    }
    if (start > count) throw new Error(`"${path}" has only ${count} lines.`);
    if (start === 1 && last === count) return page;
    const more = last < Math.min(end, count) ? `; go on with start_line ${last + 1}` : '';
    return `${page.replace(/\r?\n$/, '')}\n[Lines ${start} to ${last} of ${count}${more}]`;
  },
});
