import { z } from 'zod';
import { Name } from '../../domain/scalars.js';
import { unknownSecret } from '../shared/faults.js';
import { defineSettings, optionalSection } from '../shared/settings.js';

const BaseUrl = z
  .url({ protocol: /^https?$/, error: 'expected an http or https URL' })
  .refine((url) => !/^\w+:\/\/[^/]*@/.test(url), 'leave the credentials out of the URL');

const SearchSettings = z.discriminatedUnion('provider', [
  z.strictObject({ provider: z.literal('searxng'), base_url: BaseUrl }),
  z.strictObject({
    provider: z.literal('brave'),
    /** The name of the entry under `secrets` that holds the API key. */
    secret: Name,
    base_url: BaseUrl.default('https://api.search.brave.com'),
  }),
]);
export type SearchSettings = z.infer<typeof SearchSettings>;

export const WebSettings = z.strictObject({
  search: SearchSettings.optional(),
  /** A path, or a name on `PATH`. */
  chromium: z.string().min(1).optional(),
});

export const webSettings = defineSettings(
  { web: optionalSection(WebSettings) },
  ({ web }, { config, fault }) => {
    if (web.search?.provider === 'brave')
      fault('web.search.secret', unknownSecret(config, web.search.secret));
    return web;
  },
);
