// The order of the config's reference, with an example and the guides for each section.

const guide = (title, page) => `[${title}](../guides/${page}.md)`;
const concept = (title, page) => `[${title}](../concepts/${page}.md)`;

/** The guides to the keys that have a table of their own within a section. */
export const GUIDES_OF_PARTS = {
  'agents.NAME.approval': [guide('Policies', 'policies'), guide('Approvals', 'approvals')],
  'agents.NAME.tool_graph': [guide('Policies', 'policies')],
  'agents.NAME.skills': [guide('Skills', 'skills')],
  'agents.NAME.memory': [guide('Memory', 'memory')],
  'agents.NAME.budget': [guide('Budgets', 'limits')],
  'agents.NAME.setup': [guide('Setup commands', 'setup')],
  'agents.NAME.network': [concept('The sandbox', 'sandbox')],
  'agents.NAME.mounts[]': [concept('The sandbox', 'sandbox')],
  'agents.NAME.limits': [concept('The sandbox', 'sandbox')],
};

export const GROUPS = {
  'Agents and models': {
    agents: {
      guides: [
        guide('Config', 'config'),
        guide('Strategies', 'strategies'),
        guide('Sub-agents', 'sub-agents'),
      ],
      example: `
agents:
  support:
    model: openai/gpt-6-luna
    instructions: Help the customer with their order.
    tools: [web_fetch, ask_human]
    approval: { policy: gated, timeout: 24h }
    budget: { max_usd: 1 }`,
    },
    models: {
      guides: [guide('Models', 'models')],
      example: `
models:
  small: { provider: openai, id: gpt-6-luna, effort: low }`,
    },
    providers: {
      guides: [guide('Providers', 'providers')],
      note: 'A preset may change any of the defaults below. The guide lists what each preset sets.',
      example: `
providers:
  local: { type: openai, base_url: 'http://127.0.0.1:9000/v1', api_key_env: LOCAL_KEY }`,
    },
    apps: {
      guides: [guide('Apps', 'apps')],
      example: `
apps:
  desk: { path: ./agents.ts }
  shop: { url: 'https://shop.example.com/perdure', secret: shop }`,
    },
    remote_agents: {
      guides: [guide('A2A', 'a2a')],
      example: `
remote_agents:
  translator: { url: 'https://agents.example.com', description: Translates documents }`,
    },
    strategies: {
      guides: [guide('Strategies', 'strategies')],
      example: 'strategies: { debate: ./debate.ts }',
    },
    coding_clis: {
      guides: [guide('Coding CLIs', 'coding-clis')],
      example: 'coding_clis: { claude: ./bin/claude }',
    },
    skills: { guides: [guide('Skills', 'skills')], example: 'skills: [./my-skills]' },
    memory: {
      guides: [guide('Memory', 'memory')],
      example: `
memory:
  documents: { handbook: ./handbook }
  embedding: openai/text-embedding-3-small`,
    },
  },
  'What agents can use': {
    tools: {
      guides: [guide('Tools', 'tools'), guide('Waits', 'waits'), guide('Outages', 'outages')],
      note: 'The keys of an entry depend on its `type`. Built-in tools need no entry.',
      example: `
tools:
  refund:
    type: http
    url: https://shop.example.com/refund
    description: Refund an order
    parameters: { type: object, properties: { amount: { type: number } }, required: [amount] }
  word_count: { type: module, path: ./word-count.ts }`,
    },
    mcp_servers: {
      guides: [guide('Tools from MCP servers', 'mcp')],
      note: 'A block from another client’s config can be pasted in as it is, under the name `mcpServers`.',
      example: `
mcp_servers:
  tickets:
    url: https://tickets.example.com/mcp
    effects: { 'search_*': read }`,
    },
    apis: {
      guides: [guide('Tools from API descriptions', 'apis')],
      example: `
apis:
  billing:
    spec: ./billing.yaml
    headers: { Authorization: 'Bearer \${secret:billing}' }`,
    },
    secrets: {
      guides: [guide('Secrets', 'secrets')],
      note: 'Give `env`, `vault: true`, or both.',
      example: `
secrets:
  billing: { env: BILLING_TOKEN }
  crm: { vault: true }`,
    },
    web: {
      guides: [guide('The web', 'web')],
      example: `
web:
  search: { provider: brave, secret: brave_key }`,
    },
    git: {
      guides: [guide('Git', 'git')],
      example: `
git:
  remotes:
    team: { url: 'https://github.com/example/', secret: github }`,
    },
    sandbox: { guides: [concept('The sandbox', 'sandbox')], example: 'sandbox: { backend: docker }' },
    setup: {
      guides: [guide('Setup commands', 'setup')],
      example: 'setup: { registries: [mirror.example.com] }',
    },
    cache: { guides: [guide('Middleware', 'middleware')], example: 'cache: { web_fetch: 10m }' },
  },
  'Limits and guardrails': {
    allowances: {
      guides: [guide('Budgets and allowances', 'limits')],
      note: 'Give at least one of the three limits. A call that does not fit waits for approval.',
      example: `
allowances:
  refunds: { tools: { refund: '\${arguments.amount}' }, per_run: 200, per_day: 1000 }`,
    },
    quotas: {
      guides: [guide('Tenants', 'tenants')],
      example: `
quotas:
  '*': { usd_per_day: 20, concurrent_runs: 10 }
  acme: { usd_per_day: 200 }`,
    },
    middleware: { guides: [guide('Middleware', 'middleware')], example: 'middleware: [./guards.ts]' },
  },
  'Events and other systems': {
    webhooks: {
      guides: [guide('Webhooks', 'webhooks')],
      example: `
webhooks:
  ops: { url: 'https://ops.example.com/perdure', secret: signing, events: [run.failed] }`,
    },
    triggers: {
      guides: [guide('Webhooks', 'webhooks')],
      example: `
triggers:
  new_issue:
    scheme: github
    secret: github_hook
    when: { body.action: opened }
    agent: triage
    input: 'Triage this issue: \${body.issue.title}'`,
    },
    slack: {
      guides: [guide('Remote approvals', 'remote-approvals')],
      example: `
slack:
  bot_token: slack_bot
  signing_secret: slack_signing
  channels:
    refunds: { id: C0123ABCD, users: { U0123ABCD: finance } }`,
    },
    failure_alerts: {
      guides: [guide('Webhooks', 'webhooks')],
      example: 'failure_alerts: { runs: 25, within: 5m }',
    },
    signals: { guides: [guide('Waits', 'waits')], example: 'signals: { keep_for: 90d }' },
    protocols: {
      guides: [guide('The MCP server', 'mcp-server'), guide('A2A', 'a2a')],
      example: `
protocols:
  mcp: { tools: { refund: support } }
  a2a: { agent: support }`,
    },
  },
  'The service': {
    public_url: {
      guides: [guide('Webhooks', 'webhooks')],
      example: 'public_url: https://perdure.example.com',
    },
    cors: {
      guides: [guide('Web pages', 'browsers')],
      example: "cors: { origins: ['https://shop.example.com'] }",
    },
    outbound: { guides: [guide('Webhooks', 'webhooks')], example: "outbound: { allow: ['10.0.0.5:8080'] }" },
    housekeeping: {
      guides: [guide('Operations', 'operations')],
      example: 'housekeeping: { keep_runs: 90d }',
    },
  },
};
