import { contextPathsOf } from '../../domain/template.js';
import { callbacks } from '../callbacks/feature.js';
import type { Feature } from '../shared/feature.js';
import { readProcess, shell, startProcess, stopProcess } from './built-in/commands.js';
import { askHuman, readResult, threadState } from './built-in/conversation.js';
import { editFile } from './built-in/edit-file.js';
import { listFiles, readFile, writeFile } from './built-in/files.js';
import { notebook, python } from './built-in/python.js';
import { runTests } from './built-in/run-tests.js';
import { searchFiles } from './built-in/search-files.js';
import { captionOfHttp } from './captions.js';
import { ToolExecutors } from './executors.js';
import { addressOf } from './http-tool.js';
import { Scripts } from './scripts.js';
import { codeTools, httpTools, servesTenant } from './settings.js';

/** Tools for files and code, `ask_human`, and the operator's own HTTP tools. */
export const tools: Feature = {
  uses: [callbacks],
  settings: codeTools,
  tools: [
    shell,
    python,
    notebook,
    startProcess,
    readProcess,
    stopProcess,
    runTests,
    readFile,
    writeFile,
    editFile,
    listFiles,
    searchFiles,
    readResult,
    threadState,
  ],
  toolTypes: [httpTools],
  load({ config, builtIns, offerByDefault }) {
    config.tools.addSource('human', { traits: () => ({ asks: 'question' }) });
    config.tools.addSource('http', {
      isListed: () => true,
      contextKeys: ({ source }) => contextPathsOf(source),
      endpointOf: ({ name, source }, _args, context) =>
        codeTools.of(config).endpointAt(name, addressOf(source.url, context)),
      caption: ({ source }, args, context) => captionOfHttp(source, args, context),
      takes: ({ source }, argument) => !Object.hasOwn(source.bind, argument),
    });
    for (const { name } of [...builtIns.filter((tool) => !tool.lacks?.(config)), askHuman])
      offerByDefault(name);
  },
  offerTools: (listed, { config, tenant }) =>
    listed.filter(({ name, source }) => {
      const own = source.type === 'code' && codeTools.of(config).ownTool(name);
      return !own || servesTenant(own, tenant);
    }),
  providers: [Scripts],
  plugin: ToolExecutors,
};
