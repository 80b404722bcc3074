// What is particular to one provider's hosts: its protocol, its credentials, its bill and its window.
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { type IncomingMessage, type ServerResponse, createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { describe, expect, test } from '@jest/globals';
import { sizeOf } from '../../../src/kernel/journal/size.js';
import { defaultBudget, fitCall } from '../../../src/domain/budget.js';
import { createProvider, wireRequestOf } from '../../../src/platform/models/providers.js';
import { ProviderSettings } from '../../../src/platform/models/settings.js';
import { callOf, planAside } from '../../../src/kernel/model/prompt.js';
import { eventsOf } from '../../support/anthropic.js';
import { assertValidChatRequest } from '../../support/chat-validator.js';
import { delta } from '../../support/dialects.js';
import { frames } from '../../support/frames.js';
import { scratchDir, useCleanup } from '../../support/hooks.js';
import { load } from '../../support/in-process.js';
import { TOOL, callTo, turn, user } from '../../support/model-calls.js';

const defer = useCleanup();
const configWith = (config: object, env = {}) => load(defer, config, { env, needsCredentials: false });
const bodyFor = (entry: object, ...call: Parameters<typeof callTo>): Promise<any> =>
  wireRequestOf(ProviderSettings.parse(entry), callTo(...call));

type Seen = { url: string; headers: IncomingMessage['headers']; body: string };

async function serve(answer: (request: Seen, response: ServerResponse) => unknown) {
  const requests: Seen[] = [];
  const server = createServer((request, response) => {
    void text(request).then((body) => {
      requests.push({ url: request.url!, headers: request.headers, body });
      answer(requests.at(-1)!, response);
    });
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  defer(() => server.close().closeAllConnections());
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, requests };
}

const json = (response: ServerResponse, body: object, status = 200) =>
  response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(body));
const stream = (response: ServerResponse, events: object[]) =>
  response.writeHead(200, { 'content-type': 'text/event-stream' }).end(frames(events));
const chatReply = (usage = {}) => [
  delta({ content: 'Hi' }, 'stop'),
  { choices: [], usage: { prompt_tokens: 9, completion_tokens: 1, ...usage } },
];

describe('OpenAI', () => {
  test.each([
    [undefined, 'responses'],
    ['https://eu.api.openai.com/v1', 'responses'],
    ['https://gateway.example.test/v1', 'chat'],
    ['https://mine.openai.azure.com/openai/v1', 'chat'],
  ])('at %s is first asked in %s', (base_url, api) => {
    expect(ProviderSettings.parse({ type: 'openai', ...(base_url && { base_url }) }).api).toBe(api);
  });

  test('can be kept on Chat Completions', async () => {
    expect(await bodyFor({ type: 'openai', api: 'chat' }, 'gpt-5.4')).toHaveProperty('messages');
  });

  test('gets the instructions as the first message, where they are cached', async () => {
    const body = await bodyFor({ type: 'openai' }, 'gpt-6.2-sol', { instructions: 'Be brief.' });
    expect(body.input[0]).toEqual({ role: 'system', content: 'Be brief.' });
    expect(body).not.toHaveProperty('instructions');
  });

  const GATEWAY = { type: 'openai', base_url: 'https://gateway.example.test/v1' };
  test.each([
    [{ type: 'openai' }, 'a-new-name', {}, 'default'],
    [GATEWAY, 'gpt-6-luna', {}, 'default'],
    [GATEWAY, 'gpt-6-luna', { service_tier: 'flex' }, 'flex'],
    [GATEWAY, 'gpt-6-luna', { service_tier: null }, undefined],
    [GATEWAY, 'gpt-oss-120b', {}, undefined],
    [{ type: 'groq' }, 'gpt-6-luna', {}, undefined],
  ])('%j asks for %s, with the params %j, at the service tier %s', async (entry, id, params, tier) => {
    expect((await bodyFor(entry, id, { model: { params } })).service_tier).toBe(tier);
  });

  test('behind a gateway that has no Responses gives its own refusal, with the cure', async () => {
    const { url } = await serve((request, response) =>
      request.url.endsWith('/responses')
        ? json(response, { error: { message: 'No such route' } }, 404)
        : json(
            response,
            { error: { message: 'Function tools with reasoning_effort are not supported' } },
            400,
          ),
    );
    const provider = createProvider(ProviderSettings.parse({ type: 'openai', base_url: url }), undefined);
    expect(await provider.complete(callTo('gpt-6-luna'))).toMatchObject({
      failure: {
        code: 'provider_rejected',
        message: expect.stringMatching(/Function tools.*does not serve Responses.*effort: none/),
      },
      partial: null,
    });
  });
});

describe('OpenRouter', () => {
  const transcript = [user('task'), turn({ calls: ['a'] }), turn({ calls: ['b', 'c'] })];
  const markedIn = async (id: string, entry = {}) => {
    const body = await bodyFor({ type: 'openrouter', ...entry }, id, {
      instructions: 'Be brief.',
      transcript,
      tools: [TOOL],
    });
    assertValidChatRequest(body);
    return body.messages.flatMap(({ content }: any, index: number) =>
      content?.at(-1).cache_control ? [index] : [],
    );
  };

  test('gets cache markers for Claude on the instructions, and where this request and the last one end', async () => {
    expect(await markedIn('anthropic/claude-sonnet-5.6')).toEqual([0, 3, 6]);
  });

  test('gets none for another model, or with prompt_cache off', async () => {
    expect(await markedIn('openai/gpt-6-luna')).toEqual([]);
    expect(await markedIn('anthropic/claude-sonnet-5.6', { prompt_cache: false })).toEqual([]);
  });
});

test.each([
  ['openrouter', { cost: 0.25 }, 0.25],
  ['openrouter', { cost: 0.25, is_byok: false, cost_details: { upstream_inference_cost: 0.25 } }, 0.25],
  ['openrouter', { cost: 0.25, is_byok: true, cost_details: { upstream_inference_cost: 5 } }, 5.25],
  ['openrouter', { cost: 0.25, is_byok: true }, undefined],
  ['openrouter', { cost: -1 }, undefined],
  ['xai', { cost_in_usd_ticks: 2_500_000_000 }, 0.25],
  ['openai', { cost: 0.25 }, undefined],
])('%s with the usage %j has billed $%s', async (type, usage, usd) => {
  const { url } = await serve((_request, response) => stream(response, chatReply(usage)));
  const result: any = await createProvider(
    ProviderSettings.parse({ type, base_url: url }),
    undefined,
  ).complete(callTo('m'));
  expect(result.reply.billed_usd).toBe(usd);
});

describe('xAI', () => {
  const prompt = { instructions: '', tools: [], transcript: [user('Hi')] };
  const unused = { nanos: 0, tokens: 0, turns: 0, workingMs: 0 };

  test('works by name', async () => {
    expect((await configWith({})).models.connectionOf('xai')).toMatchObject({
      base_url: 'https://api.x.ai/v1',
      api_key_env: 'XAI_API_KEY',
    });
  });

  test('has its whole window reserved for reasoning, which no output cap bounds', async () => {
    const config = await configWith({
      models: { grok: { provider: 'xai', id: 'g', context_window: 100_000, price: { input: 0, output: 1 } } },
    });
    const call = planAside(config.models.find('grok'), prompt);
    expect(fitCall({ ...defaultBudget(true), max_usd: 0.101 }, unused, call)).toMatchObject({
      outputTokens: 1000,
    });
  });

  test('has nothing reserved for the part of the window that the prompt is known to fill', async () => {
    const size = sizeOf(prompt);
    const call = callOf((await configWith({})).models.find('xai/grok-4.7'), prompt, size, {
      ...size,
      tokens: 200_000,
    });
    expect(call.uncappedTokens).toBe(300_000);
  });

  test.each(['grok-4', 'grok-4-fast', 'grok-4.3', 'grok-4.7'])(
    '%s can be called under the default cap',
    async (id) => {
      const call = planAside((await configWith({})).models.find(`xai/${id}`), prompt);
      expect(fitCall(defaultBudget(true), unused, call)).toMatchObject({ outputTokens: 16_384 });
    },
  );
});

describe('a price in the config', () => {
  const priceOf = async (provider: string, id: string, price: object) =>
    (await configWith({ models: { mine: { provider, id, price } } })).models.find('mine').price;

  test.each([
    ['anthropic', 'claude-sonnet-5-6'],
    ['openrouter', 'anthropic/claude-not-yet-listed'],
    ['openai', 'gpt-6.1-terra'],
  ])('charges the cache writes of %s/%s at 1.25 times the input, in every tier', async (provider, id) => {
    const tiers = [{ above_input_tokens: 1000, input: 8, output: 30 }];
    expect(await priceOf(provider, id, { input: 4, output: 20, tiers })).toMatchObject({
      cache_write: 5,
      tiers: [{ cache_write: 10 }],
    });
  });

  test('keeps a rate for cache writes that it states', async () => {
    const price = { input: 4, output: 20, cache_write: 4 };
    expect(await priceOf('anthropic', 'claude-sonnet-5-6', price)).toEqual(price);
  });

  test('is left as it is for a model whose cache writes cost no more', async () => {
    expect(await priceOf('xai', 'grok-4.7', { input: 4, output: 20 })).toEqual({ input: 4, output: 20 });
  });
});

describe('AWS_BEARER_TOKEN_BEDROCK', () => {
  const env = { AWS_BEARER_TOKEN_BEDROCK: 'bedrock-key-0123456789' };

  test('alone makes `bedrock` work by name, and is kept out of logs', async () => {
    const config = await configWith({}, env);
    expect(config.models.connectionOf('bedrock')).toMatchObject({
      region: 'us-east-1',
      api_key_env: 'AWS_BEARER_TOKEN_BEDROCK',
    });
    expect(config.secrets.redact(env.AWS_BEARER_TOKEN_BEDROCK)).toBe('[redacted]');
  });

  test('serves an entry of the config at Amazon’s hosts, and no other', async () => {
    const eu = { type: 'bedrock', region: 'eu-west-1' };
    const config = await configWith(
      { providers: { eu, other: { ...eu, base_url: 'https://gateway.example.test' } } },
      env,
    );
    expect(config.models.connectionOf('eu')?.api_key_env).toBe('AWS_BEARER_TOKEN_BEDROCK');
    expect(config.models.connectionOf('other')?.api_key_env).toBeUndefined();
  });
});

describe('Vertex', () => {
  test.each([
    [undefined, 'https://aiplatform.googleapis.com/v1'],
    ['europe-west4', 'https://europe-west4-aiplatform.googleapis.com/v1'],
    ['eu', 'https://aiplatform.eu.rep.googleapis.com/v1'],
  ])('works by name, with the location %s at %s', async (location, base_url) => {
    const config = await configWith({}, { GOOGLE_CLOUD_PROJECT: 'shop-1', GOOGLE_CLOUD_LOCATION: location });
    expect(config.models.connectionOf('vertex')).toMatchObject({ base_url, project: 'shop-1' });
  });

  /** Credentials of the kind whose file says where tokens come from, so that nothing leaves this machine. */
  async function vertex(tokenStatus = 200) {
    const { url, requests } = await serve((request, response) => {
      if (request.url === '/token')
        return json(response, { access_token: 'short-lived', expires_in: 3600 }, tokenStatus);
      return stream(
        response,
        request.url.includes('anthropic') ? eventsOf([{ type: 'text', text: 'Hi' }]) : chatReply(),
      );
    });
    const dir = scratchDir(defer);
    writeFileSync(join(dir, 'identity'), 'who-we-are');
    const credentials = {
      type: 'external_account',
      audience: 'a-pool',
      subject_token_type: 'urn:ietf:params:oauth:token-type:jwt',
      token_url: `${url}/token`,
      credential_source: { file: join(dir, 'identity') },
      quota_project_id: 'billed-1',
    };
    writeFileSync(join(dir, 'credentials.json'), JSON.stringify(credentials));
    const settings = ProviderSettings.parse({
      type: 'vertex',
      base_url: `${url}/v1`,
      project: 'shop-1',
      location: 'us-east5',
    });
    const env = { GOOGLE_APPLICATION_CREDENTIALS: join(dir, 'credentials.json') };
    return {
      requests,
      complete: (id: string) => createProvider(settings, undefined, env).complete(callTo(id)),
    };
  }

  test('sends Gemini to its Chat Completions, with a token that it fetches once', async () => {
    const { requests, complete } = await vertex();
    await complete('gemini-3.5-flash');
    expect(await complete('gemini-3.5-flash')).toMatchObject({
      reply: { text: 'Hi', model: 'gemini-3.5-flash' },
    });
    const path = '/v1/projects/shop-1/locations/us-east5/endpoints/openapi/chat/completions';
    expect(requests.map(({ url }) => url)).toEqual(['/token', path, path]);
    expect(requests[2]!.headers).toMatchObject({
      authorization: 'Bearer short-lived',
      'x-goog-user-project': 'billed-1',
    });
    expect(JSON.parse(requests[2]!.body).model).toBe('google/gemini-3.5-flash');
  });

  test('sends Claude its own protocol, with the model in the path', async () => {
    const { requests, complete } = await vertex();
    expect(await complete('claude-haiku-4-5@20251001')).toMatchObject({ reply: { text: 'Hi' } });
    const { url, headers, body } = requests.at(-1)!;
    expect(url).toBe(
      '/v1/projects/shop-1/locations/us-east5/publishers/anthropic/models/claude-haiku-4-5@20251001:streamRawPredict',
    );
    expect(headers).not.toHaveProperty('x-api-key');
    expect(JSON.parse(body)).toMatchObject({ anthropic_version: 'vertex-2023-10-16', stream: true });
    expect(JSON.parse(body)).not.toHaveProperty('model');
  });

  test.each([
    [400, 'provider_auth'],
    [503, 'provider_unavailable'],
  ])('takes a %d for its token as %s, at no cost', async (status, code) => {
    expect(await (await vertex(status)).complete('gemini-3.5-flash')).toMatchObject({
      failure: { code },
      partial: null,
    });
  });
});

describe('Ollama', () => {
  async function ollama(likelyInputTokens: number) {
    let isLoaded = false;
    const { url, requests } = await serve((request, response) => {
      isLoaded ||= request.url === '/api/generate';
      if (request.url === '/v1/chat/completions') return stream(response, chatReply());
      return json(response, { models: isLoaded ? [{ name: 'Tiny:latest', context_length: 4096 }] : [] });
    });
    const provider = createProvider(
      ProviderSettings.parse({ type: 'ollama', base_url: `${url}/v1` }),
      undefined,
    );
    return { result: await provider.complete(callTo('tiny', { likelyInputTokens })), requests };
  }

  test('is not sent a prompt that it would cut in silence, and the error has the cure', async () => {
    const { result, requests } = await ollama(5000);
    expect(result).toMatchObject({
      failure: {
        code: 'context_overflow',
        message: expect.stringMatching(/window of 4096.*OLLAMA_CONTEXT_LENGTH=/),
      },
    });
    expect(requests.map(({ url }) => url)).toEqual(['/api/generate', '/api/ps']);
  });

  test('is sent one that fits', async () => {
    expect((await ollama(3000)).result).toMatchObject({ reply: { text: 'Hi' } });
  });
});
