import { z } from 'zod';
import { Name } from '../../domain/scalars.js';
import { unknownSecret } from '../shared/faults.js';
import { defineSettings, optionalSection } from '../shared/settings.js';

const BaseUrl = z
  .url({ protocol: /^https?$/, error: 'expected an http or https URL' })
  .refine((url) => !/^\w+:\/\/[^/]*@/.test(url), 'leave the credentials out of the URL');

const SearchSettings = z.discriminatedUnion('provider', [
  z.strictObject({
    provider: z.literal('searxng').describe('A SearXNG server of your own'),
    base_url: BaseUrl.describe(
      'The server’s address. Its `settings.yml` must have `json` under `search.formats`',
    ),
  }),
  z.strictObject({
    provider: z.literal('brave').describe('Brave’s search API'),
    secret: Name.describe('The name under `secrets` of the API key'),
    base_url: BaseUrl.default('https://api.search.brave.com').describe('The address of the API'),
  }),
]);
export type SearchSettings = z.infer<typeof SearchSettings>;

export const WebSettings = z.strictObject({
  search: SearchSettings.optional().describe('The search engine behind the tool `web_search`'),
  chromium: z
    .string()
    .min(1)
    .optional()
    .describe(
      'The Chromium or Chrome that the tool `browser` drives: a path, or a name on `PATH`. Default: one that is installed',
    ),
});

export const webSettings = defineSettings(
  { web: optionalSection(WebSettings).describe('The search engine and the browser of the web tools') },
  ({ web }, { config, fault }) => {
    if (web.search?.provider === 'brave')
      fault('web.search.secret', unknownSecret(config, web.search.secret));
    return web;
  },
);
