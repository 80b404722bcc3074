import { once } from 'node:events';
import { readFileSync, readdirSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { modelWarnings } from '../../../src/app/config/model-warnings.js';
import { checkPrices } from '../../../src/cli/setup/doctor.js';
import { Catalogue, PriceList, Shutdowns } from '../../../src/platform/models/catalogue/catalogue.js';
import { updatePrices } from '../../../src/platform/models/catalogue/update.js';
import { RECOMMENDED } from '../../../src/platform/models/recommended.js';
import { scratchDir, useCleanup } from '../../support/hooks.js';
import { load } from '../../support/in-process.js';

const defer = useCleanup();
const OPENAI = { baseUrl: 'https://api.openai.com/v1' };
const DAY_MS = 24 * 3_600_000;
const configWith = (config: object, env = {}) => load(defer, config, { env, needsCredentials: false });

describe('the models that Perdure recommends', () => {
  test.each(Object.values(RECOMMENDED))(
    '%s has a price and a window, and no announced shutdown',
    async (name) => {
      const config = await configWith({});
      const model = config.models.find(name);
      expect(model.price?.input).toBeGreaterThan(0);
      expect(model.context_window).toBeGreaterThan(8000);
      expect(config.models.listingOf(model).shutdown).toBeUndefined();
    },
  );

  test('are the only hosted ones that the docs and the examples name', () => {
    const pages = ['docs', 'examples', 'deploy', 'skills']
      .flatMap((folder) => readdirSync(folder, { recursive: true }).map((name) => join(folder, String(name))))
      .concat('README.md', 'docker-compose.yml')
      .filter((path) => /\.(md|ya?ml|ts)$/.test(path));
    const ids = Object.values(RECOMMENDED).map((name) => name.split('/')[1]);
    const named = pages.flatMap((path) =>
      [
        ...readFileSync(path, 'utf8').matchAll(
          /\b(gpt-|claude-(?!code)|gemini-|grok-|text-embedding-)[\w.-]*\w/g,
        ),
      ].map(([id]) => ({ path, id })),
    );
    expect(named.length).toBeGreaterThan(5);
    expect(named.filter(({ id }) => !ids.includes(id))).toEqual([]);
  });

  test.each([
    ['OPENAI_API_KEY', RECOMMENDED.openai],
    ['ANTHROPIC_API_KEY', RECOMMENDED.anthropic],
  ])('%s alone gives the default agent %s, under a cap', async (variable, name) => {
    const { definition, budget } = (await configWith({}, { [variable]: 'a-key' })).define(
      'default',
      {},
      'default',
    );
    expect(definition.model.name).toBe(name);
    expect(budget.max_usd).toBe(5);
  });
});

describe('the data that ships', () => {
  const read = (name: string) =>
    JSON.parse(readFileSync(`src/platform/models/catalogue/${name}.json`, 'utf8'));
  const catalogue = Catalogue.open();

  test('is in its format, with patterns that compile', () => {
    Shutdowns.parse(read('shutdowns'));
    const models = PriceList.parse(read('prices')).providers.flatMap((provider) => provider.models);
    expect(models.map(({ ids }) => new RegExp(ids)).length).toBeGreaterThan(1000);
  });

  test('prices a known model behind any address, with its tiers', () => {
    expect(catalogue.lookUp('gpt-4o-mini', { baseUrl: 'http://127.0.0.1:9/v1' })).toMatchObject({
      price: { input: 0.15, output: 0.6, cached_input: 0.075 },
      contextWindow: 128_000,
    });
    expect(catalogue.lookUp('gpt-6.1-terra').price!.tiers).toMatchObject([
      { above_input_tokens: 272_000, input: 2, output: 7.5 },
    ]);
  });

  test('has no price for a model that it does not know', () => {
    expect(catalogue.lookUp('homemade', OPENAI).price).toBeNull();
  });

  test.each([
    'openai/gpt-6.2-sol',
    'anthropic/claude-sonnet-5-6',
    'vertex/claude-sonnet-5-6',
    'vertex/google/gemini-3.5-flash',
    'xai/grok-4.7',
  ])('gives %s a price and room for a long reply', async (name) => {
    const model = (await configWith({})).models.find(name);
    expect(model.price?.output).toBeGreaterThan(0);
    expect(model.max_output_tokens).toBe(16_384);
  });

  test('prices an embedding model behind OPENAI_BASE_URL', async () => {
    const config = await configWith({}, { OPENAI_BASE_URL: 'http://127.0.0.1:9/v1' });
    expect(config.models.find(RECOMMENDED.openaiEmbedding).price?.input).toBe(0.02);
  });

  test('lets the start warn of a model that has been shut down, or will be', async () => {
    const config = await configWith({
      agents: { old: { model: 'openai/gpt-5-mini', fallback: ['openai/gpt-4o'] } },
    });
    expect(modelWarnings(config, Date.parse('2026-12-29'))).toEqual([
      'agents.old: "openai/gpt-5-mini" was shut down on 2026-12-11. Choose another model.',
      'agents.old: "openai/gpt-4o" will be shut down on 2027-01-14. Choose another model.',
    ]);
  });

  test('is reported as stale after a month', () => {
    const after = (days: number) => checkPrices({ catalogue }, Date.parse(catalogue.date) + days * DAY_MS);
    expect(after(3)).toMatch(/3 days old$/);
    expect(after(31)).toEqual({ warning: expect.stringContaining('perdure models update') });
  });
});

describe('a service tier in params', () => {
  const outputRateAt = async (id: string, params: object) => {
    const provider = id.startsWith('gpt') ? 'openai' : 'anthropic';
    return (await configWith({ models: { m: { provider, id, params } } })).models.find('m').price?.output;
  };

  test.each([
    ['default', 0.5],
    ['priority', 1],
    // The project may be set to Fast.
    ['auto', 1],
    // The reply may come from the standard tier.
    ['flex', 0.5],
  ])('%s is reserved at $%d a million output tokens', async (service_tier, rate) => {
    expect(await outputRateAt('gpt-6-luna', { service_tier })).toBe(rate);
  });

  test('that costs more, by an amount that is not known, leaves the model unpriced', async () => {
    expect(await outputRateAt('gpt-6-luna', { service_tier: 'ultrafast' })).toBeUndefined();
  });

  test('includes Anthropic’s fast mode', async () => {
    expect(await outputRateAt('claude-opus-5-6', { speed: 'fast' })).toBeGreaterThan(20);
  });
});

describe('an update of the prices', () => {
  const rates = (output_mtok: number) => ({ input_mtok: 1, output_mtok });
  const feedOf = (...models: object[]) => [{ id: 'acme', api_pattern: 'https://api\\.acme\\.test', models }];
  const ACME = { baseUrl: 'https://api.acme.test/v1' };

  async function update(feed: unknown, dataDir = scratchDir(defer)) {
    const server = createServer((_request, response) => response.end(JSON.stringify(feed)));
    await once(server.listen(0, '127.0.0.1'), 'listening');
    defer(() => server.close().closeAllConnections());
    const outcome = await updatePrices(
      dataDir,
      `http://127.0.0.1:${(server.address() as AddressInfo).port}/`,
    );
    return { ...outcome, dataDir, catalogue: Catalogue.open(dataDir) };
  }

  test('adds its models, and keeps those that only the shipped data has', async () => {
    const model = { match: { equals: 'Acme-1.5' }, context_window: 9000, prices: rates(2) };
    const { catalogue } = await update({ units: {}, providers: feedOf(model) });
    expect(catalogue.lookUp('acme-1.5', ACME)).toMatchObject({
      price: { input: 1, output: 2 },
      contextWindow: 9000,
    });
    expect(catalogue.lookUp('acme-1x5', ACME).price).toBeNull();
    expect(catalogue.lookUp('gpt-6-luna', OPENAI).price).not.toBeNull();
  });

  test('comes before the shipped data', async () => {
    const models = [{ match: { starts_with: 'gpt-6-luna' }, prices: rates(77) }];
    const { catalogue } = await update([{ id: 'openai', api_pattern: 'https://api\\.openai\\.com', models }]);
    expect(catalogue.lookUp('gpt-6-luna', OPENAI).price?.output).toBe(77);
  });

  test('matches an id by every part of an "and"', async () => {
    const match = { and: [{ starts_with: 'big' }, { or: [{ contains: 'fast' }, { ends_with: '-x' }] }] };
    const { catalogue } = await update(feedOf({ match, prices: rates(2) }));
    const priced = ['big-fast-1', 'big-x', 'big', 'not-big-fast'].filter(
      (id) => catalogue.lookUp(id, ACME).price,
    );
    expect(priced).toEqual(['big-fast-1', 'big-x']);
  });

  test('takes the dearest of prices that vary by the hour', async () => {
    const peak = { constraint: { start_time: '01:00:00Z', end_time: '02:00:00Z' }, prices: rates(4) };
    const { catalogue } = await update(
      feedOf({ match: { equals: 'm' }, prices: [{ prices: rates(2) }, peak] }),
    );
    expect(catalogue.lookUp('m', ACME).price?.output).toBe(4);
  });

  test('knows of a coming rise, and applies it from the day before', async () => {
    const rise = { constraint: { start_date: '2100-01-10' }, prices: rates(4) };
    const { catalogue } = await update(
      feedOf({ match: { equals: 'm' }, prices: [{ prices: rates(2) }, rise] }),
    );
    const rateOn = (day: string) => catalogue.lookUp('m', ACME, Date.parse(day)).price?.output;
    expect(['2100-01-08', '2100-01-09', '2100-02-01'].map(rateOn)).toEqual([2, 4, 4]);
  });

  test('leaves out only the models that it cannot read', async () => {
    const odd = [
      { match: { sounds_like: 'm' }, prices: rates(1) },
      { match: { equals: 'n' }, prices: rates(-1) },
    ];
    expect(await update(feedOf({ match: { equals: 'm' }, prices: rates(2) }, ...odd))).toMatchObject({
      models: 1,
      unread: 2,
    });
  });

  test.each([[{ error: 'down' }], [feedOf()]])(
    'from a feed such as %j is refused, and changes nothing',
    async (feed) => {
      const { dataDir } = await update(feedOf({ match: { equals: 'm' }, prices: rates(2) }));
      await expect(update(feed, dataDir)).rejects.toThrow(/^The prices were not updated from http/);
      expect(Catalogue.open(dataDir).lookUp('m', ACME).price?.output).toBe(2);
    },
  );

  test('reads a file that was saved with a byte order mark', async () => {
    const dir = scratchDir(defer);
    writeFileSync(
      join(dir, 'feed.json'),
      `\ufeff${JSON.stringify(feedOf({ match: { equals: 'm' }, prices: rates(2) }))}\r\n`,
    );
    expect(await updatePrices(dir, join(dir, 'feed.json'))).toMatchObject({ models: 1 });
  });

  test('that has been damaged on disk is named, with the cure', () => {
    const dir = scratchDir(defer);
    writeFileSync(join(dir, 'prices.json'), '{"date":');
    expect(() => Catalogue.open(dir)).toThrow(/prices\.json cannot be read.*perdure models update/);
  });
});
