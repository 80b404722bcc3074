// Runs a setup's command, with its network.
import { type FullSetup, SETUP_FOLDER } from '../../domain/setup.js';
import type { ToolContext } from '../../kernel/index.js';
import { type Finished, execute } from '../../platform/sandbox/execute.js';
import { USE_PROJECT } from '../../platform/sandbox/project.js';
import type { Workspace } from '../../platform/workspace/workspaces.js';
import { bash } from '../tools/built-in/commands.js';

/** These would only make requests that a `fetch_only` host refuses, or that nobody needs. */
const QUIET = {
  NPM_CONFIG_AUDIT: 'false',
  NPM_CONFIG_FUND: 'false',
  NPM_CONFIG_UPDATE_NOTIFIER: 'false',
  PIP_DISABLE_PIP_VERSION_CHECK: '1',
  PIP_PROGRESS_BAR: 'off',
};

/**
 * Without Debian's python3-venv, a virtual environment gets no pip, so the sandbox's own installs into it.
 * `-I` keeps a file of the project from standing in for the module `venv`.
 */
const MAKE_VENV = `[ -x .venv/bin/python ] || python3 -I -m venv .venv >/dev/null 2>&1 ||
  { rm -rf .venv && python3 -I -m venv --without-pip .venv; } || exit
[ -x .venv/bin/pip ] || export PIP_PYTHON="$WORKSPACE_DIR/.venv/bin/python"`;

/** What pip installs outside a virtual environment goes under HOME, which no snapshot keeps. */
function needsVenv(command: string): boolean {
  return /\bpip3?\s+install\b/.test(command) && !/\b(venv|virtualenv|uv)\b/.test(command);
}

export async function install(
  setup: FullSetup,
  workspace: Workspace,
  { onOutput, redact }: ToolContext,
): Promise<Finished> {
  const { network, env } = workspace.environment;
  const sandbox = await workspace.sandbox([], {
    network: {
      allow: network.allow,
      fetch_only: [...network.fetch_only, ...setup.hosts],
      private: [...network.private, ...setup.private],
    },
    env: { ...QUIET, ...env, ...setup.env },
  });
  const script = [
    // Bash would remember where `python3` was before there was a virtual environment.
    'set +h',
    needsVenv(setup.command) ? MAKE_VENV : '',
    USE_PROJECT,
    `export NPM_CONFIG_PREFIX="$WORKSPACE_DIR/${SETUP_FOLDER}"`,
    // A command of several lines stops at the first that fails.
    'set -e',
    setup.command,
  ];
  return execute(sandbox, { ...bash(script.join('\n')), onOutput, redact });
}
