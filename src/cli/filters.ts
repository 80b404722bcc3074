// The options that choose runs. Every command about many runs takes the same ones.
import { type Command, Option } from 'commander';
import { type RunFilter, RunStatus } from '../domain/run.js';
import { WaitReason } from '../domain/wait.js';
import { label, moment, names } from './options.js';

export interface FilterOptions {
  search?: string;
  status?: RunFilter['status'];
  waitingFor?: RunFilter['waiting_for'];
  agent?: string;
  agentVersion?: string;
  thread?: string;
  errorCode?: string[];
  failedTool?: string;
  since?: string;
  until?: string;
  label?: Record<string, string>;
}

/** What `--since` and `--until` are about. */
type Timed = 'were submitted' | 'failed';

/** Options that are added after these are listed with them in the help. */
export function withFilters(command: Command, timed: Timed): Command {
  return command
    .optionsGroup('Which runs:')
    .option('-s, --search <words>', 'with all these words in their task or answer')
    .addOption(new Option('--status <status>', 'with this status').choices(RunStatus.options))
    .addOption(new Option('--waiting-for <what>', 'that wait for this').choices(WaitReason.options))
    .option('-a, --agent <name>', 'of this agent')
    .option('--agent-version <version>', 'of this version of it, as `perdure show` gives it')
    .option('--thread <id>', 'of this thread')
    .option('--error-code <code>', 'with this error; may be repeated', names)
    .option('--failed-tool <name>', 'in which a call of this tool failed')
    .option('--since <when>', `that ${timed} since then: an age such as 2h or 7d, or a date`, moment)
    .option('--until <when>', `that ${timed} before then`, moment)
    .option('--label <name=value>', 'with this label; may be repeated', label);
}

export function filterOf(options: FilterOptions, timed: Timed): RunFilter {
  const { since, until } = options;
  return {
    q: options.search,
    status: options.status,
    waiting_for: options.waitingFor,
    agent: options.agent,
    agent_version: options.agentVersion,
    thread_id: options.thread,
    error_code: options.errorCode,
    failed_tool: options.failedTool,
    metadata: options.label,
    ...(timed === 'failed'
      ? { failed_after: since, failed_before: until }
      : { created_after: since, created_before: until }),
  };
}

export function isFiltered(options: FilterOptions): boolean {
  return Object.values(filterOf(options, 'failed')).some((value) => value !== undefined);
}
