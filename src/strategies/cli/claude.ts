import { z } from 'zod';
import { JsonObject } from '../../domain/json.js';
import { type Dialect, type OwnTool, PATIENCE_MS, PERMIT_TOOL, type Permit, SERVER } from './dialect.js';
import { messagesWire } from './messages-wire.js';
import { renamed } from './own-tools.js';

export const HOOK_PATH = '/pre-tool-use';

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
      ...['--print', '--no-session-persistence', '--model', model.id, '--tools', ownTools.join()],
      // The workspace could otherwise bring hooks, servers and permissions of its own.
      ...['--setting-sources', '', '--strict-mcp-config', '--disable-slash-commands'],
      ...['--settings', `${home}/policy.json`, '--mcp-config', `${home}/servers.json`],
      // A hook that fails decides nothing, so the prompt that follows must lead to the same place.
      ...['--permission-mode', 'default', '--permission-prompt-tool', `mcp__${SERVER}__${PERMIT_TOOL}`],
    ],
    files: {
      'policy.json': JSON.stringify({
        hooks: {
          PreToolUse: [{ hooks: [{ type: 'http', url: url + HOOK_PATH, timeout: PATIENCE_MS / 1000 }] }],
        },
      }),
      'servers.json': JSON.stringify({ mcpServers: { [SERVER]: { type: 'http', url: `${url}/mcp` } } }),
    },
    env: {
      CLAUDE_CONFIG_DIR: home,
      ANTHROPIC_BASE_URL: url,
      ANTHROPIC_API_KEY: 'none',
      API_TIMEOUT_MS: String(PATIENCE_MS),
      MCP_TOOL_TIMEOUT: String(PATIENCE_MS),
      BASH_MAX_TIMEOUT_MS: String(commandTimeoutMs),
      // So that a command means what its approver took it to.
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
