import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { z } from 'zod';
import { Price } from '../../../domain/money.js';
import { messageOf } from '../../../domain/text.js';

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

const DAY_MS = 24 * 3_600_000;

export interface CatalogueEntry {
  price: Price | null;
  serviceTiers: Record<string, Price> | undefined;
  contextWindow: number | null;
  /** The day on which its maker has said that it stops answering. */
  shutdown: string | undefined;
}

/** Where a model is served, and where its provider's preset would be if the config had not moved it. */
interface ProviderUrls {
  baseUrl?: string;
  presetUrl?: string;
}

/** Where `perdure models update` keeps what it downloads. */
export function updatedPricesPath(dataDir: string): string {
  return join(dataDir, 'prices.json');
}

// A test checks the format of these two, which spares every start the time.
const readShipped = (name: string): unknown =>
  JSON.parse(readFileSync(new URL(name, import.meta.url), 'utf8'));
let shipped: { prices: PriceList; shutdowns: Shutdowns } | undefined;

/** What is known of models without asking their providers: prices, context windows and shutdowns. */
export class Catalogue {
  private constructor(
    /** Newest first. An older list still serves for a model that a newer one lacks. */
    private readonly lists: PriceList[],
    private readonly shutdowns: Shutdowns,
  ) {}

  /** The data that ships with Perdure, and any that has been downloaded into the data folder. */
  static open(dataDir?: string): Catalogue {
    shipped ??= {
      prices: readShipped('prices.json') as PriceList,
      shutdowns: readShipped('shutdowns.json') as Shutdowns,
    };
    const path = dataDir && updatedPricesPath(dataDir);
    const lists = [...(path && existsSync(path) ? [readUpdated(path)] : []), shipped.prices];
    return new Catalogue(
      lists.sort((a, b) => b.date.localeCompare(a.date)),
      shipped.shutdowns,
    );
  }

  /** The day on which the newest prices were published. */
  get date(): string {
    return this.lists[0]?.date ?? '';
  }

  lookUp(modelId: string, where: ProviderUrls = {}, now = Date.now()): CatalogueEntry {
    const id = modelId.toLowerCase();
    const found = this.lists.flatMap(({ providers }) => findModel(providers, id, where) ?? []);
    const period = found.map(({ model }) => periodAt(model, now)).find((each) => each?.price);
    return {
      price: period?.price ?? null,
      serviceTiers: period?.service_tiers,
      contextWindow: found.find(({ model }) => model.window)?.model.window ?? null,
      shutdown: found[0] && this.#shutdownAt(found[0].provider, id),
    };
  }

  #shutdownAt(provider: ListedProvider, id: string): string | undefined {
    const days = this.shutdowns.providers[provider.id] ?? {};
    return Object.hasOwn(days, id) ? days[id] : undefined;
  }
}

function readUpdated(path: string): PriceList {
  try {
    return PriceList.parse(JSON.parse(readFileSync(path, 'utf8')));
  } catch (error) {
    const cause = error instanceof SyntaxError ? messageOf(error) : 'it is not a price list';
    throw new Error(`${path} cannot be read: ${cause}. Delete it, or run \`perdure models update\`.`, {
      cause: error,
    });
  }
}

/** Looks at the provider that serves the model, then at its maker, then at the provider that the server stands in for. */
function findModel(
  providers: ListedProvider[],
  id: string,
  { baseUrl = '', presetUrl = '' }: ProviderUrls,
): { provider: ListedProvider; model: ListedModel } | undefined {
  const at = (url: string) => providers.find(({ base_urls }) => matches(base_urls, url));
  const maker = providers.find(({ makes }) => makes && matches(makes, id));
  // Gateways write a snapshot's date without its dashes, and Vertex puts `google/` before Gemini's ids.
  const spellings = [id, id.replace(/-(20\d\d)(\d\d)(\d\d)\b/, '-$1-$2-$3'), id.replace(/^google\//, '')];
  for (const provider of [at(baseUrl), maker, at(presetUrl)]) {
    if (!provider) continue;
    const resold = provider.resells?.flatMap((name) => providers.find(({ id }) => id === name) ?? []) ?? [];
    const models = [provider, ...resold].flatMap((each) => each.models);
    for (const spelling of new Set(spellings)) {
      const model = models.find(({ ids }) => matches(ids, spelling));
      if (model) return { provider, model };
    }
  }
  return undefined;
}

const compiled = new Map<string, RegExp>();

function matches(pattern: string, text: string): boolean {
  const regex = compiled.get(pattern) ?? new RegExp(pattern);
  compiled.set(pattern, regex);
  return regex.test(text);
}

/** A run keeps one price, so on the eve of a rise it takes the new one. */
function periodAt({ periods }: ListedModel, now: number): Period | undefined {
  const on = (time: number) => periods.findLast(({ from }) => !from || Date.parse(from) <= time);
  const [today, tomorrow] = [on(now), on(now + DAY_MS)];
  return (tomorrow?.price?.output ?? 0) > (today?.price?.output ?? 0) ? tomorrow : today;
}
