// The order of the reference of routes. A route goes in the group whose `paths` matches most of its path.

const curl = (path, more = '') => `curl -H "$AUTH" localhost:7860${path} ${more}`;
const post = (path, body) => curl(path, `-d '${body}'`);

export const GROUPS = [
  {
    title: 'Runs',
    paths: /^\/v1\/runs/,
    about:
      'Submit a task, and steer, cancel or replay its run. See [Submitting](api.md#submitting), [Budgets](../guides/limits.md) and [Replay](../concepts/replay.md).',
    example: post('/v1/runs', '{"agent": "default", "input": "Say hello"}'),
  },
  {
    title: 'Steps and events',
    paths: /^\/v1\/runs\/\{id\}\/(steps|events|plan|export)/,
    about:
      'Read what a run has done, or follow it live. See [Events](api.md#events), [Strategies](../guides/strategies.md) for plans, and [Testing agents](../guides/agent-tests.md) for recordings.',
    example: curl('/v1/runs/run_…/events', "-H 'Accept: text/event-stream'"),
  },
  {
    title: 'Files',
    paths: /^\/v1\/runs\/\{id\}\/(files|archive|artifacts|diff)/,
    about:
      'Read a run’s files, as they are now or as they were at any step. See [Workspaces](../concepts/workspaces.md).',
    example: curl('/v1/runs/run_…/artifacts'),
  },
  {
    title: 'Approvals',
    paths: /^\/v1\/(approvals|approval-links|slack|runs\/\{id\}\/grants)/,
    about:
      'List the calls that wait for a person, and decide them. See [Approvals](../guides/approvals.md), and [Remote approvals](../guides/remote-approvals.md) for links and Slack.',
    example: post('/v1/approvals/apr_…', '{"decision": "approve"}'),
  },
  {
    title: 'Threads',
    paths: /^\/v1\/threads/,
    about:
      'A thread is a series of runs that share a transcript and files. See [Threads](../concepts/threads.md).',
    example: curl('/v1/threads/thr_…/messages'),
  },
  {
    title: 'Many runs at once',
    paths: /^\/v1\/(replays|cancellations|decisions|failures|overview|changes|pauses|allowances)/,
    about:
      'See what is failing or waiting, pause it, and act on all the runs that match. See [Many runs](api.md#many-runs), [Failures](api.md#failures), [Following changes](api.md#following-changes) and [A bad night](../guides/bad-night.md).',
    example: post('/v1/cancellations', '{"agent": "default", "dry_run": true}'),
  },
  {
    title: 'Signals and callbacks',
    paths: /^\/v1\/(signals|callbacks|runs\/\{id\}\/signal-token)/,
    about: 'Wake the runs that wait for something outside. See [Waits](../guides/waits.md).',
    example: post('/v1/signals', '{"name": "build.finished", "key": "4711"}'),
  },
  {
    title: 'Schedules',
    paths: /^\/v1\/schedules/,
    about: 'Start runs at set times. See [Schedules](../guides/schedules.md).',
    example: curl(
      '/v1/schedules/daily',
      `-X PUT -d '{"cron": "@daily", "run": {"agent": "default", "input": "Report"}}'`,
    ),
  },
  {
    title: 'Webhooks and triggers',
    paths: /^\/v1\/(webhooks|deliveries|triggers)/,
    about:
      'Send events to other systems, and let other systems start runs. See [Webhooks](../guides/webhooks.md).',
    example: curl('/v1/deliveries'),
  },
  {
    title: 'Backtests and feedback',
    paths: /^\/v1\/(backtests|runs\/\{id\}\/feedback)/,
    about: 'Score runs, and try a changed agent on past runs. See [Backtests](../guides/backtests.md).',
    example: post('/v1/runs/run_…/feedback', '{"score": 0, "comment": "It refunded too much"}'),
  },
  {
    title: 'Agents and providers',
    paths: /^\/v1\/(agents|providers)/,
    about:
      'List the agents, make a tenant’s own, and test models. See [Tenants](../guides/tenants.md) and [Models](../guides/models.md).',
    example: curl('/v1/agents'),
  },
  {
    title: 'Skills',
    paths: /^\/v1\/(skills|runs\/\{id\}\/skills)/,
    about: 'List, check and remove the instructions that agents can load. See [Skills](../guides/skills.md).',
    example: curl('/v1/skills'),
  },
  {
    title: 'Memory',
    paths: /^\/v1\/memory/,
    about: 'Read, change and search what agents remember. See [Memory](../guides/memory.md).',
    example: curl('/v1/memory/notes'),
  },
  {
    title: 'Chat protocols',
    paths: /^\/v1\/(chat|models|tokens|agents\/\{name\}\/(ai-sdk|ag-ui))/,
    about:
      'Talk to an agent from [an OpenAI client](../guides/openai.md), or from [a web page](../guides/browsers.md) with the AI SDK or AG-UI.',
    example: post(
      '/v1/chat/completions',
      '{"model": "default", "messages": [{"role": "user", "content": "Hello"}]}',
    ),
  },
  {
    title: 'Keys, sessions and secrets',
    paths: /^\/v1\/(keys|session|secrets|vault|audit|usage)/,
    about:
      'Manage who may call, and see what they did and spent. See [Tenants](../guides/tenants.md), [Secrets](../guides/secrets.md), and [The console](../guides/console.md) for sessions.',
    example: post('/v1/keys', '{"name": "finance", "roles": ["read", "approve"]}'),
  },
  {
    title: 'The service',
    paths: /^\/(v1\/system|healthz|readyz|metrics|perdure\.schema\.json)/,
    about:
      'Check on the service itself. See [Observability](../guides/observability.md) and [Operations](../guides/operations.md).',
    example: 'curl localhost:7860/readyz',
  },
];
