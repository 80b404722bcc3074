import { quote } from 'shell-quote';
import { z } from 'zod';
import { JsonObject } from '../../domain/json.js';
import { promptTokens } from '../../domain/money.js';
import {
  CLI_TIMEOUT_MS,
  type Dialect,
  SERVER,
  type Wire,
  type WireEvent,
  type WireReply,
  type WireRequest,
  pathInWorkspace,
  pick,
  renamed,
} from './dialect.js';

const Parts = z.preprocess(
  (value) => (typeof value === 'string' ? [{ text: value }] : (value ?? [])),
  z.array(z.object({ text: z.string().optional(), image_url: z.string().optional() })),
);

const Item = z.object({
  type: z.string().default('message'),
  role: z.string().optional(),
  content: Parts,
  call_id: z.string().default(''),
  output: Parts,
});

const Tool = z.object({
  name: z.string().default(''),
  description: z.string().default(''),
  parameters: JsonObject.optional(),
});

const Request = z.object({
  instructions: z.string().nullish(),
  input: z.array(Item).min(1),
  tools: z.array(Tool).default([]),
});

const textOf = (parts: z.infer<typeof Parts>) => parts.flatMap(({ text }) => text ?? []).join('\n\n');

/** OpenAI's Responses, from the server's side. */
const responsesWire: Wire = {
  path: '/v1/responses',
  read: readRequest,
  write: writeReply,
  overflow: {
    event: {
      type: 'response.failed',
      response: {
        error: { code: 'context_length_exceeded', message: 'The input exceeds the context window.' },
      },
    },
  },
};

function readRequest(body: unknown): WireRequest {
  const { instructions, input, tools } = Request.parse(body);
  const opening = input.findIndex(({ role }) => role !== 'developer' && role !== 'system');
  const request: WireRequest = {
    instructions: [instructions, ...input.slice(0, opening).map(({ content }) => textOf(content))]
      .filter(Boolean)
      .join('\n\n'),
    tools: tools.flatMap(({ parameters, ...tool }) => (parameters ? [{ ...tool, parameters }] : [])),
    entries: [],
    results: new Map(),
  };
  // One reply is several items: its text, then its calls.
  let reply: { role: 'assistant'; text: string; callIds: string[] } | undefined;
  const openReply = (text: string) => {
    request.entries.push((reply = { role: 'assistant', text, callIds: [] }));
    return reply;
  };
  for (const { type, role, content, call_id: id, output } of input.slice(opening)) {
    if (type === 'function_call') (reply ?? openReply('')).callIds.push(id);
    else if (role === 'assistant') openReply(textOf(content));
    else {
      reply = undefined;
      const images = output.flatMap(
        ({ image_url }) => /^data:[^,]*;base64,(.+)$/.exec(image_url ?? '')?.[1] ?? [],
      );
      if (type === 'function_call_output')
        request.results.set(id, { text: textOf(output), isError: false, images });
      if (type === 'message') request.entries.push({ role: 'user', text: textOf(content) });
    }
  }
  return request;
}

function writeReply({ id, text, calls, usage }: WireReply): WireEvent[] {
  const items = [
    ...(text ? [{ type: 'message', role: 'assistant', content: [{ type: 'output_text', text }] }] : []),
    ...calls.map((call) => ({
      type: 'function_call',
      call_id: call.id,
      name: call.name,
      ...(call.isServed && { namespace: `mcp__${SERVER}` }),
      arguments: JSON.stringify(call.input),
    })),
  ];
  const [input_tokens, output_tokens] = usage ? [promptTokens(usage), usage.output] : [0, 0];
  const counts = { input_tokens, output_tokens, total_tokens: input_tokens + output_tokens };
  return [
    { type: 'response.created', response: { id } },
    ...items.map((item) => ({ type: 'response.output_item.done', item })),
    { type: 'response.completed', response: { id, usage: counts } },
  ];
}

const OFF = [
  'apps',
  'plugins',
  'goals',
  'image_generation',
  'shell_snapshot',
  'incremental_tools',
  'incremental_tools_legacy',
];

export const codex: Dialect = {
  title: 'Codex',
  npmPackage: '@openai/codex',
  linuxBinary: (arch) =>
    `@openai/codex-linux-${arch}/vendor/${arch === 'arm64' ? 'aarch64' : 'x86_64'}-unknown-linux-musl/bin/codex`,
  wire: responsesWire,
  own: {
    exec_command: {
      as: 'shell',
      toOurs({ cmd, workdir }) {
        const folder = typeof workdir === 'string' ? pathInWorkspace(workdir) : '.';
        return {
          command: folder === '.' || typeof cmd !== 'string' ? cmd : `cd ${quote([folder])} && ${cmd}`,
        };
      },
      toTheirs: ({ command }, input) => ({
        ...pick(input, ['yield_time_ms', 'max_output_tokens']),
        cmd: command,
      }),
    },
    view_image: renamed('read_file', { path: 'path' }),
  },
  harmless: ['write_stdin'],
  async vet({ name, input }, permit) {
    // Text typed into a running shell would be a command that no rule has seen, so it can only wait for output.
    if (name === 'write_stdin') return { ...input, chars: '' };
    const permitted = await permit(input);
    // With no arguments the call fails. The model reads the recorded reason, and not that error.
    return permitted.isAllowed ? { ...permitted.input, login: false } : {};
  },
  launch: ({ url, home, model }) => ({
    // Codex runs in our sandbox, inside which its own sandbox cannot start.
    args: ['exec', '--skip-git-repo-check', '--ephemeral', '--dangerously-bypass-approvals-and-sandbox', '-'],
    files: {
      'config.toml': [
        // With a model name that it knows, Codex would offer tools in forms that only OpenAI's server takes.
        `model = "${SERVER}"`,
        `model_provider = "${SERVER}"`,
        'web_search = "disabled"',
        ...(model.context_window === null ? [] : [`model_context_window = ${model.context_window}`]),
        `[model_providers.${SERVER}]`,
        `name = "${SERVER}"`,
        `base_url = "${url}/v1"`,
        'wire_api = "responses"',
        `stream_idle_timeout_ms = ${CLI_TIMEOUT_MS}`,
        `[mcp_servers.${SERVER}]`,
        `url = "${url}/mcp"`,
        'required = true',
        `tool_timeout_sec = ${CLI_TIMEOUT_MS / 1000}`,
        '[agents]',
        'enabled = false',
        '[features]',
        ...OFF.map((feature) => `${feature} = false`),
      ].join('\n'),
    },
    // Codex refuses to keep its helper programs under TMPDIR, so that must not contain its home.
    env: { CODEX_HOME: home, TMPDIR: `${home}/tmp` },
  }),
  caveats: ' Codex edits files through its shell, so rules on write_file and edit_file do not reach it.',
};
