import { z } from 'zod';
import { JsonObject } from '../../domain/json.js';
import {
  CLI_TIMEOUT_MS,
  type Dialect,
  type OwnTool,
  PERMIT_TOOL,
  type Permit,
  SERVER,
  type Wire,
  type WireEvent,
  type WireReply,
  type WireRequest,
  renamed,
} from './dialect.js';

export const HOOK_PATH = '/pre-tool-use';

const Part = z.object({
  type: z.string(),
  text: z.string().optional(),
  source: z.object({ data: z.string().optional() }).optional(),
});
const listOf = <T extends z.ZodType>(part: T) =>
  z.preprocess(
    (value) => (typeof value === 'string' ? [{ type: 'text', text: value }] : (value ?? [])),
    z.array(part),
  );

const Block = Part.extend({
  id: z.string().optional(),
  tool_use_id: z.string().optional(),
  content: listOf(Part),
  is_error: z.boolean().default(false),
});

const Tool = z.object({
  name: z.string(),
  description: z.string().default(''),
  input_schema: JsonObject.optional(),
});

const Request = z.object({
  system: listOf(Part),
  messages: z.array(z.object({ role: z.string(), content: listOf(Block) })).min(1),
  tools: z.array(Tool).default([]),
});

type Part = z.infer<typeof Part>;

const textOf = (parts: Part[]) => parts.flatMap(({ text }) => text ?? []).join('\n\n');

/** Anthropic's Messages, from the server's side. */
const messagesWire: Wire = {
  path: '/v1/messages',
  read: readRequest,
  write: writeReply,
  overflow: {
    status: 400,
    event: { type: 'error', error: { type: 'invalid_request_error', message: 'prompt is too long' } },
  },
};

function readRequest(body: unknown): WireRequest {
  const { system, messages, tools } = Request.parse(body);
  const request: WireRequest = {
    // That line is for Anthropic's own server, and differs between requests, which would defeat a prompt cache.
    instructions: textOf(system.filter(({ text }) => !text?.startsWith('x-anthropic-billing-header'))),
    tools: tools.flatMap(({ input_schema: parameters, ...tool }) =>
      parameters ? [{ ...tool, parameters }] : [],
    ),
    entries: [],
    results: new Map(),
  };
  for (const { role, content } of messages) {
    const text = textOf(content);
    if (role === 'assistant') {
      request.entries.push({ role, text, callIds: content.flatMap(({ id }) => id ?? []) });
      continue;
    }
    for (const { tool_use_id: id, content: parts, is_error: isError } of content) {
      const images = parts.flatMap(({ type, source }) => (type === 'image' && source?.data) || []);
      if (id) request.results.set(id, { text: textOf(parts), isError, images });
    }
    if (text) request.entries.push({ role: 'user', text });
  }
  return request;
}

function writeReply({ id, text, calls, stop, usage }: WireReply): WireEvent[] {
  const textBlock = [
    { type: 'text', text: '' },
    { type: 'text_delta', text },
  ];
  const blocks = [
    ...(text || calls.length === 0 ? [textBlock] : []),
    ...calls.map((call) => [
      {
        type: 'tool_use',
        id: call.id,
        name: call.isServed ? `mcp__${SERVER}__${call.name}` : call.name,
        input: {},
      },
      { type: 'input_json_delta', partial_json: JSON.stringify(call.input) },
    ]),
  ];
  const counts = {
    input_tokens: usage?.fresh_input ?? 0,
    cache_read_input_tokens: usage?.cached_input ?? 0,
    cache_creation_input_tokens: usage?.cache_write ?? 0,
    output_tokens: usage?.output ?? 0,
  };
  const stop_reason = calls.length > 0 ? 'tool_use' : stop === 'length' ? 'max_tokens' : 'end_turn';
  return [
    {
      type: 'message_start',
      message: { id, type: 'message', role: 'assistant', model: SERVER, content: [], usage: counts },
    },
    ...blocks.flatMap(([content_block, delta], index) => [
      { type: 'content_block_start', index, content_block },
      { type: 'content_block_delta', index, delta },
      { type: 'content_block_stop', index },
    ]),
    { type: 'message_delta', delta: { stop_reason }, usage: counts },
    { type: 'message_stop' },
  ];
}

/** These narrow a search, or shape what it shows of the files that were judged. */
const GREP_OPTIONS = 'output_mode -A -B -C context -n -o type head_limit offset multiline'.split(' ');

const listFiles = renamed('list_files', { path: 'path' }, ['pattern']);

const glob: OwnTool = {
  as: listFiles.as,
  toOurs: (input) => listFiles.toOurs(withRelativePattern(input)),
  toTheirs: (args, input) => listFiles.toTheirs(args, withRelativePattern(input)),
};

/** An absolute pattern overrides `path`, so its leading folders become the path, where rules and approvers see them. */
function withRelativePattern(input: JsonObject): JsonObject {
  const [, path, pattern] =
    typeof input.pattern === 'string' ? (/^(\/(?:[^*?[{]*\/)?)(.*)$/s.exec(input.pattern) ?? []) : [];
  return path === undefined ? input : { path, pattern };
}

export const claude: Dialect = {
  title: 'Claude Code',
  npmPackage: '@anthropic-ai/claude-code',
  linuxBinary: (arch) => `@anthropic-ai/claude-code-linux-${arch}/claude`,
  wire: messagesWire,
  own: {
    Bash: renamed('shell', { command: 'command' }, ['description', 'timeout']),
    Read: renamed('read_file', { path: 'file_path' }, ['offset', 'limit', 'pages', 'allow_large']),
    Write: renamed('write_file', { path: 'file_path', content: 'content' }),
    Edit: renamed('edit_file', {
      path: 'file_path',
      old_text: 'old_string',
      new_text: 'new_string',
      replace_all: 'replace_all',
    }),
    Grep: renamed(
      'search_files',
      { pattern: 'pattern', path: 'path', glob: 'glob', ignore_case: '-i' },
      GREP_OPTIONS,
    ),
    Glob: glob,
  },
  launch: ({ url, home, model, ownTools, commandTimeoutMs }) => ({
    args: [
      '--print',
      '--no-session-persistence',
      ['--model', model.id],
      ['--tools', ownTools.join()],
      // The workspace could otherwise bring hooks, servers and permissions of its own.
      ['--setting-sources', ''],
      '--strict-mcp-config',
      '--disable-slash-commands',
      ['--settings', `${home}/policy.json`],
      ['--mcp-config', `${home}/servers.json`],
      // A hook that fails decides nothing, so the prompt that follows must lead to the same place.
      ['--permission-mode', 'default'],
      ['--permission-prompt-tool', `mcp__${SERVER}__${PERMIT_TOOL}`],
    ].flat(),
    files: {
      'policy.json': JSON.stringify({
        hooks: {
          PreToolUse: [{ hooks: [{ type: 'http', url: url + HOOK_PATH, timeout: CLI_TIMEOUT_MS / 1000 }] }],
        },
      }),
      'servers.json': JSON.stringify({ mcpServers: { [SERVER]: { type: 'http', url: `${url}/mcp` } } }),
    },
    env: {
      CLAUDE_CONFIG_DIR: home,
      ANTHROPIC_BASE_URL: url,
      ANTHROPIC_API_KEY: 'none',
      API_TIMEOUT_MS: String(CLI_TIMEOUT_MS),
      MCP_TOOL_TIMEOUT: String(CLI_TIMEOUT_MS),
      BASH_MAX_TIMEOUT_MS: String(commandTimeoutMs),
      // Each command starts in the workspace, which is where its approver expects it to run.
      CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR: '1',
      CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: '1',
      CLAUDE_CODE_DISABLE_BACKGROUND_TASKS: '1',
      CLAUDE_CODE_DISABLE_AUTO_MEMORY: '1',
      ENABLE_TOOL_SEARCH: 'false',
      ...(model.context_window !== null && { CLAUDE_CODE_MAX_CONTEXT_TOKENS: String(model.context_window) }),
    },
  }),
  caveats: '',
};

const Asking = z.object({ tool_name: z.string(), tool_use_id: z.string() });

type Ask = (call: { id: string; name: string; input: JsonObject }) => Promise<Permit>;

/** Throws a `ZodError`. */
export async function answerHook(body: unknown, ask: Ask): Promise<object> {
  const asked = Asking.extend({ tool_input: JsonObject }).parse(body);
  const permit = await ask({ id: asked.tool_use_id, name: asked.tool_name, input: asked.tool_input });
  const decision = permit.isAllowed
    ? { permissionDecision: 'allow', updatedInput: permit.input }
    : { permissionDecision: 'deny', permissionDecisionReason: permit.reason };
  return { hookSpecificOutput: { hookEventName: 'PreToolUse', ...decision } };
}

/** Throws a `ZodError`. */
export async function answerPrompt(args: unknown, ask: Ask): Promise<object> {
  const asked = Asking.extend({ input: JsonObject }).parse(args);
  const permit = await ask({ id: asked.tool_use_id, name: asked.tool_name, input: asked.input });
  return permit.isAllowed
    ? { behavior: 'allow', updatedInput: permit.input }
    : { behavior: 'deny', message: permit.reason };
}
