import { z } from 'zod';
import { Name, WebAddress } from '../../domain/scalars.js';
import { defineSettings, namedEntries } from '../shared/settings.js';
import { Supervisor } from './child/supervisor.js';

const oneOrMany = <Item extends z.ZodType>(item: Item) =>
  z.preprocess((value) => (typeof value === 'string' ? [value] : value), z.array(item));

export const AppSettings = z
  .strictObject({
    url: WebAddress.optional(),
    /** The entry under `secrets` that signs the requests. */
    secret: Name.optional(),
    path: z.string().min(1).optional(),
    export: z.string().default('default'),
    tenants: oneOrMany(z.union([Name, z.literal('*')])).default(['default']),
    secrets: oneOrMany(Name).default([]),
  })
  .refine(({ url, path }) => (url === undefined) !== (path === undefined), 'give either `url` or `path`')
  .refine(({ url, secret }) => url === undefined || secret !== undefined, {
    path: ['secret'],
    error: 'required with `url`: the name of an entry under `secrets`',
  });
export type AppSettings = z.infer<typeof AppSettings>;

export const appSettings = defineSettings(
  { apps: namedEntries(Name, AppSettings) },
  ({ apps }, { config, log, attach }) => {
    // All tools of the type `module` share it. It starts no process until it is asked something.
    const modules = new Supervisor({ env: config.secrets.env, log });
    attach({ close: () => modules.close() });
    return { apps, modules };
  },
);
