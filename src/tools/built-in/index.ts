import { GIT_TOOLS } from '../../git/tools.js';
import { MEMORY_TOOLS } from '../../memory/tools.js';
import { SKILL_TOOLS } from '../../skills/tools.js';
import { WEB_TOOLS } from '../../web/tools.js';
import type { BuiltIn } from '../built-in.js';
import { editFile } from './edit-file.js';
import { listFiles } from './list-files.js';
import { notebook } from './notebook.js';
import { readProcess, startProcess, stopProcess } from './processes.js';
import { python } from './python.js';
import { readFile } from './read-file.js';
import { runTests } from './run-tests.js';
import { searchFiles } from './search-files.js';
import { shell } from './shell.js';
import { threadState } from './thread-state.js';
import { writeFile } from './write-file.js';
import { readResult } from './read-result.js';

export const BUILT_INS: BuiltIn[] = [
  ...[shell, python, notebook, startProcess, readProcess, stopProcess, runTests],
  ...[readFile, writeFile, editFile, listFiles, searchFiles, readResult, threadState],
  ...GIT_TOOLS,
  ...WEB_TOOLS,
  ...SKILL_TOOLS,
  ...MEMORY_TOOLS,
];
