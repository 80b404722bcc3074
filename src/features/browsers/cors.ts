import type { NestFastifyApplication } from '@nestjs/platform-fastify';
import { z } from 'zod';
import { LiveConfig } from '../../kernel/index.js';
import { defineSettings, optionalSection } from '../shared/settings.js';

const PREFLIGHT_CACHE_S = 600;

const Origin = z
  .string()
  .refine(
    (text) =>
      /^https?:\/\/[^*]+$/.test(text) &&
      URL.canParse(text) &&
      new URL(text).href === `${new URL(text).origin}/`,
    'expected an origin such as "https://shop.example.com", with no path and no "*"',
  )
  .transform((text) => new URL(text).origin);

export const corsSettings = defineSettings(
  {
    cors: optionalSection(
      z.strictObject({
        origins: z
          .array(Origin)
          .default([])
          .describe('Origins such as `https://shop.example.com`, with no path and no `*`'),
      }),
    ).describe('The web pages that may call the API from a browser'),
  },
  ({ cors }) => cors,
);

/** Lets the listed pages read replies. The list is read for each request, so an edit needs no restart. */
export function allowListedOrigins(app: NestFastifyApplication): void {
  const live = app.get(LiveConfig);
  app.enableCors({
    delegator: () => {
      const { origins } = corsSettings.of(live.current);
      return Promise.resolve({
        origin: origins.length > 0 && origins,
        methods: ['GET', 'HEAD', 'POST', 'PUT', 'PATCH', 'DELETE'],
        exposedHeaders: [
          'retry-after',
          'content-disposition',
          'x-perdure-run-id',
          'x-vercel-ai-ui-message-stream',
        ],
        maxAge: PREFLIGHT_CACHE_S,
      });
    },
  });
}
