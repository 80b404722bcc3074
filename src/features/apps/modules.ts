// The entries `type: module`. Each is an app of one tool, which runs in the service's child.
import { z } from 'zod';
import { OutageSettings } from '../../domain/wait.js';
import type { ToolType } from '../shared/feature.js';
import { LOAD_LIMIT_MS, LOAD_TIMED_OUT } from '../shared/import-module.js';
import { codeTools, faultOfDeferring } from '../tools/settings.js';
import { linkToChild } from './link.js';
import { appSettings } from './settings.js';
import { askForDescription, readDescription, toolOfApp } from './tools.js';

const ModuleToolSettings = z.strictObject({
  type: z.literal('module').describe('A tool that is written in TypeScript or JavaScript, with `defineTool`'),
  path: z
    .string()
    .min(1)
    .describe('The file that exports the tool. A relative path starts at the config file'),
  export: z.string().default('default').describe('Which export of that file is the tool'),
  // These replace the tool's own.
  retry_for: OutageSettings.shape.retry_for
    .unwrap()
    .optional()
    .describe('How long a call is retried while the tool is unavailable. Default: the tool’s own'),
  on_unavailable: OutageSettings.shape.on_unavailable
    .unwrap()
    .optional()
    .describe('What happens after `retry_for`. Default: the tool’s own'),
});

export const moduleTools: ToolType<z.infer<typeof ModuleToolSettings>> = {
  schema: ModuleToolSettings,
  blames: 'path',
  async add(name, entry, loading) {
    const { config, resolve, watchFiles, fault } = loading;
    const source = { file: resolve(entry.path), export: entry.export, tool: name };
    watchFiles([source.file]);
    const link = linkToChild(appSettings.of(config).modules, source, watchFiles);
    const { tools } = readDescription(await askForDescription(link, LOAD_LIMIT_MS, LOAD_TIMED_OUT));
    for (const own of Object.values(tools)) {
      const { retry_for = own.retry_for, on_unavailable = own.on_unavailable } = entry;
      const grant = { secrets: [...config.secrets.declared.keys()] };
      codeTools.of(config).add(name, toolOfApp(link, name, { ...own, retry_for, on_unavailable }, grant));
      fault(`tools.${name}`, faultOfDeferring(own, loading));
    }
  },
};
