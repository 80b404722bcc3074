import isBinaryPath from 'is-binary-path';
import { z } from 'zod';
import { cutMiddle } from '../../../domain/text.js';
import { type Finished, describe, execute } from '../../../platform/sandbox/execute.js';
import { defineBuiltIn } from '../../shared/built-in.js';
import { Path } from './files.js';

const MAX_LINES = 200;
const MAX_CONTEXT_LINES = 50;
const MAX_LINE_CHARS = 400;
const MAX_UNREAD_NAMED = 5;
const TIMEOUT_S = 60;
/** Lists the files with a line that has a NUL, or bytes that are no character. */
const NOT_UTF8 = ['-laxv', '-e', String.raw`[^\x00]*+`];

export const searchFiles = defineBuiltIn({
  name: 'search_files',
  description: 'Grep files by a Perl regex.',
  parameters: z.object({
    pattern: z
      .string()
      .regex(/^[^\0\n]+$/, 'must be one line')
      .max(10_000),
    path: Path.default('.'),
    glob: z
      .string()
      .regex(/^[^\0]+$/)
      .optional(),
    ignore_case: z.boolean().optional(),
    context_lines: z.int().min(0).optional(),
    files_only: z.boolean().optional(),
  }),
  effect: 'read',
  workspace: 'reads',
  async run({ pattern, path, glob, ignore_case, context_lines, files_only }, { workspace, redact }) {
    const files = await workspace.files();
    const { names, entry } = await files.resolve(path);
    // grep runs in the sandbox, where a pattern that never ends can be stopped.
    const grep = async (...options: string[]) => {
      const argv = [
        'grep',
        '-rP',
        '--devices=skip',
        '--exclude-dir=.git',
        ...(names.includes('node_modules') ? [] : ['--exclude-dir=node_modules']),
        ...(glob ? [`--include=${glob.replace(/^.*\//, '')}`] : []),
        ...options,
        '--',
        `./${names.join('/')}`,
      ];
      return execute(await workspace.sandbox(), { argv, timeoutS: TIMEOUT_S, redact });
    };

    const context = files_only ? 0 : Math.min(context_lines ?? 0, MAX_CONTEXT_LINES);
    const finished = await grep(
      files_only ? '-lI' : '-nHI',
      ...(context > 0 ? [`--context=${context}`] : []),
      ...(ignore_case ? ['-i'] : []),
      '-e',
      pattern,
    );
    // This is checked only now, as the sandbox also has the folders that snapshots leave out.
    if (finished.code > 1 && !entry && finished.output.includes('No such file'))
      throw new Error(`There is no file or folder "${path}".${await files.suggestFor(names)}`);
    if (finished.code !== 0 && finished.code !== 1)
      throw new Error(cutMiddle(redact(describe(finished)), 10_000));
    const lines = files_only ? linesOf(finished).sort() : linesOf(finished);
    const shown = lines.slice(0, MAX_LINES).map((line) => cutMiddle(redact(line), MAX_LINE_CHARS));
    if (lines.length > MAX_LINES) {
      const what = files_only ? 'files' : context > 0 ? 'lines' : 'matches';
      return [...shown, `[Only the first ${MAX_LINES} ${what} are shown.]`].join('\n');
    }

    const unread = linesOf(await grep(...NOT_UTF8)).filter((file) => !isBinaryPath(file));
    return [shown.join('\n') || 'No matches.', ...noteOfUnread(unread)].join('\n');
  },
});

function linesOf({ code, output }: Finished): string[] {
  const lines = code === 0 ? output.trimEnd().split('\n') : [];
  return lines.map((line) => line.replace(/^\.\//, ''));
}

/** grep passes over such text in silence, which would read as the absence of a match. */
function noteOfUnread(files: string[]): string[] {
  if (files.length === 0) return [];
  const more = files.length > MAX_UNREAD_NAMED ? `, and ${files.length - MAX_UNREAD_NAMED} more` : '';
  return [
    `[Matches may be missed in files that are not UTF-8 text: ${files.sort().slice(0, MAX_UNREAD_NAMED).join(', ')}${more}.]`,
  ];
}
