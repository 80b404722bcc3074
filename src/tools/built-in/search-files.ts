import { z } from 'zod';
import { cutMiddle } from '../../domain/text.js';
import { describe, execute } from '../../sandbox/execute.js';
import { defineBuiltIn } from '../built-in.js';
import { Path } from './text-file.js';

const MAX_MATCHES = 200;
const MAX_LINE_CHARS = 400;
const TIMEOUT_S = 60;

export const searchFiles = defineBuiltIn({
  name: 'search_files',
  description: 'Find lines in text files by a Perl-style regular expression. Returns path:line:text.',
  parameters: z.object({
    pattern: z
      .string()
      .regex(/^[^\0\n]+$/, 'must be one line')
      .max(10_000),
    path: Path.default('.'),
    glob: z
      .string()
      .regex(/^[^\0]+$/)
      .optional()
      .describe('Only files with such a name, as "*.py"'),
    ignore_case: z.boolean().optional(),
  }),
  effect: 'read',
  workspace: 'reads',
  async run({ pattern, path, glob, ignore_case }, { workspace, redact }) {
    const { names } = await (await workspace.files()).resolve(path);
    // In the sandbox, where a pattern that never ends can be stopped.
    const argv = [
      ...[
        'grep',
        '-rnHIP',
        '--devices=skip',
        '--exclude-dir=.git',
        ...(names.includes('node_modules') ? [] : ['--exclude-dir=node_modules']),
      ],
      ...(glob ? [`--include=${glob.replace(/^.*\//, '')}`] : []),
      ...(ignore_case ? ['-i'] : []),
      ...['-e', pattern, '--', `./${names.join('/')}`],
    ];
    const finished = await execute(await workspace.sandbox(), { argv, timeoutS: TIMEOUT_S });
    if (finished.code === 1) return 'No matches.';
    if (finished.code !== 0) throw new Error(cutMiddle(describe(finished), 10_000));
    const lines = finished.output.trimEnd().split('\n', MAX_MATCHES + 1);
    const shown = lines
      .slice(0, MAX_MATCHES)
      .map((line) => cutMiddle(redact(line.replace(/^\.\//, '')), MAX_LINE_CHARS));
    return [
      ...shown,
      ...(lines.length > MAX_MATCHES ? [`[Only the first ${MAX_MATCHES} matches are shown.]`] : []),
    ].join('\n');
  },
});
