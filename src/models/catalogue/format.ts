import { z } from 'zod';
import { Price } from '../../domain/money.js';

/** The source of a regular expression. A model's id is tested in lower case. */
const Pattern = z.string();

/** What a model costs from a day on. The first period has no start. */
const Period = z.object({
  from: z.iso.date().optional(),
  price: Price.nullable(),
  /** By the name of a service tier, such as `priority`. */
  service_tiers: z.record(z.string(), Price).optional(),
});
export type Period = z.infer<typeof Period>;

const ListedModel = z.object({ ids: Pattern, window: z.int().optional(), periods: z.array(Period) });
export type ListedModel = z.infer<typeof ListedModel>;

const ListedProvider = z.object({
  id: z.string(),
  base_urls: Pattern,
  /** The ids of the models that it makes, wherever they are served. */
  makes: Pattern.optional(),
  /** Other providers whose models it serves at their prices. */
  resells: z.array(z.string()).optional(),
  models: z.array(ListedModel),
});
export type ListedProvider = z.infer<typeof ListedProvider>;

export const PriceList = z.object({
  source: z.string(),
  /** The day on which the source published it. */
  date: z.iso.date(),
  providers: z.array(ListedProvider),
});
export type PriceList = z.infer<typeof PriceList>;

/** The days on which providers have said that models will stop answering, by provider and exact id. */
export const Shutdowns = z.object({
  source: z.string(),
  providers: z.record(z.string(), z.record(z.string(), z.iso.date())),
});
export type Shutdowns = z.infer<typeof Shutdowns>;
