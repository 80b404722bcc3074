// The options that choose runs. Every command about many runs takes the same ones.
import { type Command, Option } from 'commander';
import { RunFilter } from '../domain/run.js';
import { RunStatus } from '../domain/status.js';
import { knownNames, matchesPattern } from '../domain/text.js';
import { WaitReason } from '../domain/wait.js';
import type { Perdure } from '../sdk/client/index.js';
import { label, moment, names, refuseRepeats } from './options.js';
import { note } from './terminal/output.js';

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
  rehearsal?: boolean;
  feedback?: RunFilter['feedback'];
  /** True if the option is given with no value. */
  corrected?: RunFilter['corrected'] | true;
}

/** What `--since` and `--until` are about. */
type Timed = 'were submitted' | 'failed';

/** Options that are added after these are listed with them in the help. `except` names those that do not apply. */
export function withFilters(command: Command, timed: Timed, except: string[] = []): Command {
  const single = [
    'search',
    'status',
    'waiting-for',
    'agent',
    'agent-version',
    'thread',
    'failed-tool',
    'tool',
    'kind',
    'feedback',
    'corrected',
  ];
  const options = [
    new Option('-s, --search <words>', 'with all these words in their task or answer'),
    new Option('--status <status>', 'with this status').choices(RunStatus.options),
    new Option('--waiting-for <what>', 'that wait for this').choices(WaitReason.options),
    new Option('-a, --agent <name>', 'of this agent'),
    new Option('--agent-version <version>', 'of this version of it, as `perdure show` gives it'),
    new Option('--thread <id>', 'of this thread'),
    new Option('--error-code <code>', 'with this error; may be repeated').argParser(names),
    new Option('--failed-tool <name>', 'in which a call of this tool failed'),
    new Option('--since <when>', `that ${timed} since then: an age such as 2h or 7d, or a date`).argParser(
      moment,
    ),
    new Option('--until <when>', `that ${timed} before then`).argParser(moment),
    new Option('--label <name=value>', 'with this label; may be repeated').argParser(label),
    new Option('--feedback <kind>', 'with such feedback').choices(RunFilter.shape.feedback.unwrap().options),
    new Option('--corrected [how]', 'in which an approver denied or edited a call').choices(
      RunFilter.shape.corrected.unwrap().options,
    ),
    new Option('--rehearsal', 'that are rehearsals, which are otherwise left out'),
  ];
  refuseRepeats(command, ...single, 'since', 'until').optionsGroup('Which runs:');
  for (const option of options) if (!except.includes(option.name())) command.addOption(option);
  return command;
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
    rehearsal: options.rehearsal,
    feedback: options.feedback,
    corrected: options.corrected === true ? 'any' : options.corrected,
    ...(timed === 'failed'
      ? { failed_after: since, failed_before: until }
      : { created_after: since, created_before: until }),
  };
}

export function isFiltered(options: FilterOptions): boolean {
  return Object.values(filterOf(options, 'failed')).some((value) => value !== undefined);
}

/** Call it when nothing has matched, since a misspelt name would otherwise read as "all is well". */
export async function noteUnknownNames(
  client: Perdure,
  { agent, failed_tool, tool }: Pick<RunFilter, 'agent' | 'failed_tool'> & { tool?: string },
): Promise<void> {
  if ((agent ?? failed_tool ?? tool) === undefined) return;
  // The key may not have the role that lists agents.
  const agents = await client.agents().catch(() => undefined);
  if (!agents) return;
  const agentNames = agents.map(({ name }) => name);
  if (agent !== undefined && !agentNames.includes(agent))
    note(`Today there is no agent named "${agent}" ${knownNames(agentNames)}.`, 'yellow');
  const tools = [...new Set(agents.flatMap((each) => each.tools))];
  for (const name of [failed_tool, tool])
    if (name !== undefined && !tools.some((pattern) => matchesPattern(pattern, name)))
      note(`Today no agent has a tool named "${name}" ${knownNames(tools)}.`, 'yellow');
}
