import { quote } from 'shell-quote';
import { type Dialect, PATIENCE_MS, SERVER } from './dialect.js';
import { pathInWorkspace, pick, renamed } from './own-tools.js';
import { responsesWire } from './responses-wire.js';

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
    // It is in our sandbox, within which its own cannot start.
    args: ['exec', '--skip-git-repo-check', '--ephemeral', '--dangerously-bypass-approvals-and-sandbox', '-'],
    files: {
      'config.toml': [
        // Under a name that it knows, it would offer tools in forms that only OpenAI's own server takes.
        `model = "${SERVER}"`,
        `model_provider = "${SERVER}"`,
        'web_search = "disabled"',
        ...(model.context_window === null ? [] : [`model_context_window = ${model.context_window}`]),
        `[model_providers.${SERVER}]`,
        `name = "${SERVER}"`,
        `base_url = "${url}/v1"`,
        'wire_api = "responses"',
        `stream_idle_timeout_ms = ${PATIENCE_MS}`,
        `[mcp_servers.${SERVER}]`,
        `url = "${url}/mcp"`,
        'required = true',
        `tool_timeout_sec = ${PATIENCE_MS / 1000}`,
        '[agents]',
        'enabled = false',
        '[features]',
        ...OFF.map((feature) => `${feature} = false`),
      ].join('\n'),
    },
    // It will not keep its helper programs under the folder for temporary files.
    env: { CODEX_HOME: home, TMPDIR: `${home}/tmp` },
  }),
  caveats: ' Codex edits files through its shell, so rules on write_file and edit_file do not reach it.',
};
