import { readFileSync } from 'node:fs';
import { expect, test } from '@jest/globals';
import { useCleanup } from '../../support/hooks.js';
import { load } from '../../support/in-process.js';
import { type Outside, configFor } from '../../support/outside.js';

const defer = useCleanup();
const valid = () => configFor({ url: 'http://127.0.0.1:9' } as Outside);

test.each<[string, (config: any) => unknown, RegExp]>([
  [
    'an unknown model',
    (c) => (c.agents.clerk.model = 'smal'),
    /agents\.clerk\.model: no model named "smal" \(known: small\)/,
  ],
  [
    'a coding CLI whose commands could reach outside',
    (c) =>
      Object.assign(c.agents.clerk, {
        strategy: 'cli',
        options: { cli: 'claude' },
        network: { allow: ['example.com'] },
      }),
    /agents\.clerk\.network\.allow: a coding CLI is restarted after a crash/,
  ],
  [
    'Codex with no shell',
    (c) => Object.assign(c.agents.clerk, { strategy: 'cli', options: { cli: 'codex' } }),
    /agents\.clerk\.tools: "shell" is not among the agent's tools/,
  ],
  [
    'an unknown tool',
    (c) => (c.agents.clerk.tools = ['lok']),
    /agents\.clerk\.tools: no tool named "lok" \(known: .*look/,
  ],
  [
    'an unknown tool for skills to bring',
    (c) => (c.agents.clerk.skills = { tools: ['lok'] }),
    /agents\.clerk\.skills\.tools: no tool named "lok"/,
  ],
  [
    'an unknown provider',
    (c) => (c.models.small.provider = 'x'),
    /models\.small\.provider: no provider named "x"/,
  ],
  [
    'a misspelt key',
    (c) => (c.agents.clerk.instruction = ''),
    /agents\.clerk: unknown key "instruction" \(did you mean "instructions"/,
  ],
  [
    'a tool for MCP that its agent lacks',
    (c) => (c.protocols = { mcp: { tools: { shell: 'clerk' } } }),
    /protocols\.mcp\.tools\.shell: "clerk" has no tool named "shell"/,
  ],
  [
    'an unknown agent for A2A',
    (c) => (c.protocols = { a2a: { agent: 'clark' } }),
    /protocols\.a2a\.agent: no agent named "clark"/,
  ],
  [
    'a remote agent with the name of a local one',
    (c) => (c.remote_agents = { clerk: { url: 'https://example.com' } }),
    /remote_agents\.clerk: an agent has this name/,
  ],
  ['a misspelt section', (c) => (c.Agents = {}), /unknown key "Agents" \(did you mean "agents"/],
  ['a missing key', (c) => delete c.tools.pay.url, /tools\.pay\.url: required/],
  ['a bad effect', (c) => (c.tools.pay.effect = 'write'), /tools\.pay\.effect: .*"read"/],
  ['a duration with no unit', (c) => (c.tools.pay.timeout = 30), /tools\.pay\.timeout: .*"30s"/],
  [
    'a name that providers refuse',
    (c) => (c.tools['a.b'] = c.tools.pay),
    /tools\["a\.b"\]: use 1 to 64 letters/,
  ],
  [
    'a broken schema',
    (c) => (c.tools.pay.parameters = { type: 'object', properties: { n: { type: 'nuber' } } }),
    /tools\.pay\.parameters: schema is invalid/,
  ],
  [
    'a schema of no object',
    (c) => (c.tools.pay.parameters = { type: 'string' }),
    /tools\.pay\.parameters: .*type: object/,
  ],
  [
    '`properties` left out',
    (c) => (c.tools.pay.parameters = { type: 'object', n: { type: 'number' } }),
    /"n" belongs under `properties`/,
  ],
  [
    'a word where a map belongs',
    (c) => (c.agents.clerk.approval = 'auto'),
    /agents\.clerk\.approval: .*keys from: policy/,
  ],
  [
    'a rule on no tool',
    (c) => (c.agents.clerk.approval = { deny: ['pya'] }),
    /agents\.clerk\.approval\.deny\[0\]: no tool named "pya"/,
  ],
  [
    'a rule on no argument',
    (c) => (c.agents.clerk.approval = { ask: [{ tool: 'pay', when: { m: {} } }] }),
    /"pay" has no argument "m"/,
  ],
  [
    'a rule with a made-up keyword',
    (c) => (c.agents.clerk.approval = { allow: [{ tool: 'pay', when: { n: { max: 5 } } }] }),
    /when\.n: "max" is not a JSON Schema keyword/,
  ],
  [
    'a shell rule with an operator',
    (c) => (c.agents.clerk.approval = { allow: ['shell:a | b'] }),
    /allow\[0\]\.tool: .*leading words/,
  ],
  [
    'a graph with a stranded tool',
    (c) => (c.agents.clerk.tool_graph = { start: ['look'], next: { save: ['pay'] } }),
    /tool_graph: "save" can never be reached/,
  ],
  [
    'a cache on a tool that writes',
    (c) => (c.cache = { pay: '1m' }),
    /cache\.pay: only a tool with the effect "read"/,
  ],
  ['a built-in’s name', (c) => (c.tools.ask_human = c.tools.pay), /tools\.ask_human: a built-in/],
  [
    'an unknown secret',
    (c) => (c.tools.pay.headers = { a: '${secret:x}' }),
    /tools\.pay\.headers: no secret named "x"/,
  ],
  [
    'an unknown placeholder',
    (c) => (c.tools.pay.url += '/${TOKEN}'),
    /tools\.pay\.url: cannot fill in \$\{TOKEN\}/,
  ],
  [
    'a shown value that is not bound',
    (c) => (c.tools.pay.show = ['who']),
    /tools\.pay\.show: "who" is neither/,
  ],
  [
    'a secret in a preview',
    (c) => (c.tools.pay.preview = 'With ${secret:x}'),
    /tools\.pay\.preview: cannot fill in \$\{secret:x\}/,
  ],
  [
    'a preview of an unknown argument',
    (c) => (c.tools.pay.preview = 'Pays ${arguments.m}'),
    /tools\.pay\.preview: the tool has no argument "m" \(known: n\)/,
  ],
  [
    'a shown secret',
    (c) => Object.assign(c.tools.pay, { bind: { key: '${secret:x}' }, show: ['key'] }),
    /tools\.pay\.show: "key" holds a secret/,
  ],
  [
    'an unset key',
    (c) => (c.providers.mock.api_key_env = 'NOPE'),
    /providers\.mock\.api_key_env: NOPE is not set/,
  ],
  ...Object.entries<(config: any) => unknown>({
    'git remote': (c) => {
      c.git = { remotes: { team: { url: 'https://example.com/team/', secret: 'token' } } };
      c.agents.clerk.tools = ['git_clone', 'git_push'];
    },
    search: (c) => {
      c.web = { search: { provider: 'brave', secret: 'token' } };
      c.agents.clerk.tools = ['web_search'];
    },
    webhook: (c) => (c.webhooks = { audit: { url: 'https://example.com', secret: 'token' } }),
    trigger: (c) => (c.triggers = { issue: { agent: 'clerk', secret: 'token', input: 'Go' } }),
  }).map(([user, use]): [string, (config: any) => unknown, RegExp] => [
    `the unset secret of a ${user}`,
    (c) => use(Object.assign(c, { secrets: { token: { env: 'NOPE' } } })),
    /is not valid:\n {2}secrets\.token\.env: NOPE is not set[^\n]*$/,
  ]),
  [
    'a key in place of its name',
    (c) => (c.providers.mock.api_key_env = 'sk-abc'),
    /api_key_env: expected the name of an environment variable/,
  ],
  [
    'a parameter that would pass the cap',
    (c) => (c.models.small.params = { n: 4 }),
    /models\.small\.params\.n: Perdure sets this/,
  ],
  [
    'a missing module',
    (c) => (c.tools.mine = { type: 'module', path: './nope.ts' }),
    /tools\.mine\.path: .*nope\.ts/,
  ],
])('a config with %s names the key and the cure', async (_name, spoil, message) => {
  const config = valid();
  spoil(config);
  await expect(load(defer, config)).rejects.toThrow(message);
});

test('a file that is not YAML, or not UTF-8, is refused with the place or the cause', async () => {
  await expect(load(defer, 'agents:\n  a: 1\n  a: 2\n')).rejects.toThrow(/perdure\.yaml.*unique at line 3/);
  await expect(load(defer, Buffer.from('\uFEFFagents:', 'utf16le'))).rejects.toThrow(/UTF-8/);
});

test('the example loads, and the same with a BOM and CRLF', async () => {
  const text = readFileSync('examples/perdure.yaml', 'utf8').replace(
    './word-count.ts',
    `${process.cwd()}/examples/word-count.ts`,
  );
  const env = { OPENAI_API_KEY: 'k', BILLING_TOKEN: 't' };
  const [clean, windows] = await Promise.all(
    [text, `\uFEFF${text.replaceAll('\n', '\r\n')}`].map((each) => load(defer, each, { env })),
  );
  expect(clean!.define('clerk', {}).definition.tools.map(({ name }) => name)).toEqual([
    'send_invoice',
    'word_count',
    'ask_human',
  ]);
  expect(windows!.define('clerk', {})).toEqual(clean!.define('clerk', {}));
});

test('the agent that needs no config follows from the key and the flag', async () => {
  const agentsWith = async (options: object, config: object | string = '# nothing yet\n') => [
    ...(await load(defer, config, options)).agents.keys(),
  ];
  expect(await agentsWith({ env: {} })).toEqual(['demo']);
  expect(await agentsWith({ env: { OPENAI_API_KEY: 'k' } })).toEqual(['default']);
  expect(await agentsWith({ env: { OPENAI_API_KEY: 'k', MODEL_KEY: 'k' } }, valid())).toEqual([
    'clerk',
    'free',
  ]);
  await expect(agentsWith({ env: {}, model: 'qwen3' })).rejects.toThrow(/--model: .*PROVIDER\/NAME/);
  await expect(agentsWith({ env: {}, model: 'openai/gpt-5' })).rejects.toThrow(/OPENAI_API_KEY is not set/);
});

test('a model under Ollama needs no key and costs nothing, even one that its maker charges for', async () => {
  const config = await load(defer, '', { env: { OLLAMA_HOST: 'box' }, model: 'ollama/deepseek-r1' });
  expect(config.define('default', {}).definition.model).toMatchObject({
    id: 'deepseek-r1',
    price: { input: 0, output: 0 },
  });
  expect(config.models.providers.get('ollama')!.base_url).toBe('http://box:11434/v1');
});
