// Updates the prices from the feed of the genai-prices project.
import { readFile, rename, stat, writeFile } from 'node:fs/promises';
import { fetch } from 'undici';
import { z } from 'zod';
import { decodeText } from '../../../domain/decode.js';
import { Price, type Rates } from '../../../domain/money.js';
import { messageOf } from '../../../domain/text.js';
import { describeNetworkError } from '../../net/dispatcher.js';
import { keepAliveDispatcher } from '../../net/shared-dispatchers.js';
import { makeDataFolder } from '../../service/data-folder.js';
import {
  Catalogue,
  type ListedModel,
  type ListedProvider,
  type Period,
  type PriceList,
  updatedPricesPath,
} from './catalogue.js';

const TIMEOUT_MS = 60_000;

/** Reads the feed at a URL or in a file into the data folder. If it fails, the prices stay as they were. */
export async function updatePrices(dataDir: string, source: string) {
  let updated;
  try {
    const isUrl = /^https?:\/\//i.test(source);
    const bytes = await (isUrl ? download(source) : readFile(source));
    const at = isUrl ? new Date() : (await stat(source)).mtime;
    const origin = { source: source.replace(/\/\/[^/]*@/, '//'), date: at.toISOString().slice(0, 10) };
    updated = readFeed(JSON.parse(decodeText(bytes, 'it')), origin);
  } catch (error) {
    throw new Error(`The prices were not updated from ${source}: ${messageOf(error)}`, { cause: error });
  }
  // A running service reads the file as soon as it changes, so it must appear whole.
  const path = updatedPricesPath(dataDir);
  await makeDataFolder(dataDir);
  await writeFile(`${path}.${process.pid}`, JSON.stringify(updated.list));
  await rename(`${path}.${process.pid}`, path);
  const { providers, date } = updated.list;
  const models = providers.reduce((sum, provider) => sum + provider.models.length, 0);
  return { models, unread: updated.unread, date, isNewest: date >= Catalogue.open().date };
}

async function download(url: string): Promise<Uint8Array> {
  try {
    const response = await fetch(url, {
      dispatcher: keepAliveDispatcher,
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    const bytes = await response.bytes();
    if (!response.ok) throw new Error(`it answered HTTP ${response.status}`);
    return bytes;
  } catch (error) {
    throw new Error(describeNetworkError(error), { cause: error });
  }
}

const escape = (text: string) => text.toLowerCase().replace(/[\\^$.*+?()[\]{}|]/g, '\\$&');

const Regex = z.string().refine((source) => {
  try {
    return Boolean(new RegExp(source));
  } catch {
    return false;
  }
});

/** A rule for matching an id, read as the source of a regular expression. */
const Match: z.ZodType<string> = z.lazy(() =>
  z.union([
    z.object({ equals: z.string() }).transform((rule) => `^${escape(rule.equals)}$`),
    z.object({ starts_with: z.string() }).transform((rule) => `^${escape(rule.starts_with)}`),
    z.object({ ends_with: z.string() }).transform((rule) => `${escape(rule.ends_with)}$`),
    z.object({ contains: z.string() }).transform((rule) => escape(rule.contains)),
    z.object({ regex: Regex }).transform((rule) => rule.regex),
    z.object({ or: z.array(Match).min(1) }).transform((rule) => rule.or.join('|')),
    z
      .object({ and: z.array(Match).min(1) })
      .transform((rule) => `^${rule.and.map((each) => `(?=.*(?:${each}))`).join('')}`),
  ]),
);

const Rate = z.union([
  z.number().transform((base) => ({ base, tiers: [] })),
  z.object({ base: z.number(), tiers: z.array(z.object({ start: z.int(), price: z.number() })) }),
]);
type Rate = z.infer<typeof Rate>;

const FeedRates = z.object({
  input_mtok: Rate.optional(),
  output_mtok: Rate.optional(),
  cache_read_mtok: Rate.optional(),
  cache_write_mtok: Rate.optional(),
});
type FeedRates = z.infer<typeof FeedRates>;

const Conditional = z.object({
  constraint: z
    .union([z.object({ start_date: z.iso.date() }), z.object({ start_time: z.string() })])
    .optional(),
  prices: FeedRates,
});
type Conditional = z.infer<typeof Conditional>;

const FeedModel = z.object({
  match: Match,
  context_window: z.int().min(1).optional(),
  prices: z.union([z.array(Conditional).min(1), FeedRates.transform((prices) => [{ prices }])]),
  price_variants: z.array(Conditional.extend({ when: z.record(z.string(), z.string()) })).default([]),
});
type FeedModel = z.infer<typeof FeedModel>;

const FeedProviders = z.array(
  z.object({
    id: z.string(),
    api_pattern: Regex,
    model_match: Match.optional(),
    fallback_model_providers: z.array(z.string()).optional(),
    models: z.array(z.unknown()),
  }),
);

const Feed = z.union([FeedProviders, z.object({ providers: FeedProviders }).transform((v3) => v3.providers)]);

/** A model that is listed in a form that we cannot read is left out, and counted. Throws if it is no such feed. */
export function readFeed(feed: unknown, origin: Pick<PriceList, 'source' | 'date'>) {
  const parsed = Feed.safeParse(feed);
  if (!parsed.success) throw new Error('it is not a list of providers in the format of genai-prices');
  let unread = 0;
  const providers = parsed.data.map((provider): ListedProvider => {
    const models = provider.models.flatMap((model) => toListedModel(model, origin.date) ?? []);
    unread += provider.models.length - models.length;
    return {
      id: provider.id,
      base_urls: `^(?:${provider.api_pattern})`,
      makes: provider.model_match,
      resells: provider.fallback_model_providers,
      models,
    };
  });
  if (providers.every(({ models }) => models.length === 0)) throw new Error('it lists no model');
  return { list: { ...origin, providers }, unread };
}

function toListedModel(listed: unknown, today: string): ListedModel | undefined {
  const { data: model } = FeedModel.safeParse(listed);
  if (!model) return undefined;
  const changes = [...model.prices, ...model.price_variants].flatMap((each) => startOf(each) ?? []);
  const coming = [...new Set(changes)].filter((day) => day > today).sort();
  const periods = [periodOn(model, today), ...coming.map((from) => ({ from, ...periodOn(model, from) }))];
  const prices = periods.flatMap(({ price, service_tiers = {} }) => [price, ...Object.values(service_tiers)]);
  return Price.nullable().array().safeParse(prices).success
    ? { ids: model.match, window: model.context_window, periods }
    : undefined;
}

function startOf({ constraint }: Conditional): string | undefined {
  return constraint && 'start_date' in constraint ? constraint.start_date : undefined;
}

function periodOn(model: FeedModel, day: string): Period {
  const hasBegun = (each: Conditional) => (startOf(each) ?? day) <= day;
  const isHourly = (each: Conditional) => each.constraint !== undefined && startOf(each) === undefined;
  // A later entry overrides an earlier one. A run keeps one price, so of those that vary by the hour it is the dearest.
  const allDay = model.prices.findLastIndex((each) => hasBegun(each) && !isHourly(each));
  const standard = model.prices
    .slice(Math.max(0, allDay))
    .filter((each, index) => index === 0 || isHourly(each))
    .map(({ prices }) => prices)
    .reduce((a, b) => ((b.output_mtok?.base ?? 0) > (a.output_mtok?.base ?? 0) ? b : a));

  // Among variants it is the earlier that wins, rate by rate.
  const byTier = new Map<string, FeedRates>();
  for (const { when, prices } of model.price_variants.filter(hasBegun)) {
    const tier = when.service_tier ?? when.speed;
    if (tier && Object.keys(when).length === 1) byTier.set(tier, { ...prices, ...byTier.get(tier) });
  }
  byTier.delete('default');
  const tiers = [...byTier].flatMap(([tier, rates]) => {
    const price = toPrice({ ...standard, ...rates });
    return price ? [[tier, price] as const] : [];
  });
  return { price: toPrice(standard), ...(tiers.length > 0 && { service_tiers: Object.fromEntries(tiers) }) };
}

function toPrice(listed: FeedRates): Price | null {
  if (!listed.input_mtok && !listed.output_mtok) return null;
  const ratesAbove = (tokens: number): Rates => ({
    input: rateAbove(listed.input_mtok, tokens) ?? 0,
    output: rateAbove(listed.output_mtok, tokens) ?? 0,
    cached_input: rateAbove(listed.cache_read_mtok, tokens),
    cache_write: rateAbove(listed.cache_write_mtok, tokens),
  });
  const starts = Object.values(listed).flatMap((rate) => rate.tiers.map(({ start }) => start));
  const tiers = [...new Set(starts)].map((start) => ({ above_input_tokens: start, ...ratesAbove(start) }));
  return { ...ratesAbove(0), ...(tiers.length > 0 && { tiers }) };
}

function rateAbove(rate: Rate | undefined, tokens: number): number | undefined {
  const reached = rate?.tiers.filter(({ start }) => start <= tokens).sort((a, b) => a.start - b.start);
  return reached?.at(-1)?.price ?? rate?.base;
}
