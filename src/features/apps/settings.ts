import { z } from 'zod';
import { Name, WebAddress } from '../../domain/scalars.js';
import { oneOrMany } from '../../domain/written.js';
import { defineSettings, namedEntries } from '../shared/settings.js';
import { Supervisor } from './child/supervisor.js';

export const AppSettings = z
  .strictObject({
    url: WebAddress.optional().describe('Where the app is served. Give this or `path`'),
    secret: Name.optional().describe(
      'The name under `secrets` of the key that signs requests to the app. It is required with `url`',
    ),
    path: z
      .string()
      .min(1)
      .optional()
      .describe('A file that exports the app, which the service then runs itself'),
    export: z.string().default('default').describe('Which export of that file is the app'),
    tenants: oneOrMany(z.array(z.union([Name, z.literal('*')])))
      .default(['default'])
      .describe('The tenants that may use its agents and tools. `*` stands for all'),
    secrets: oneOrMany(z.array(Name))
      .default([])
      .describe('The secrets that its tools may read. No other is sent to the app'),
  })
  .refine(({ url, path }) => (url === undefined) !== (path === undefined), 'give either `url` or `path`')
  .refine(({ url, secret }) => url === undefined || secret !== undefined, {
    path: ['secret'],
    error: 'required with `url`: the name of an entry under `secrets`',
  });
export type AppSettings = z.infer<typeof AppSettings>;

export const appSettings = defineSettings(
  {
    apps: namedEntries(Name, AppSettings).describe(
      'Programs of yours that define agents and tools in code, by name',
    ),
  },
  ({ apps }, { config, log, attach }) => {
    // All tools of the type `module` share it. It starts no process until it is asked something.
    const modules = new Supervisor({ env: config.secrets.env, log });
    attach({ close: () => modules.close() });
    return { apps, modules };
  },
);
