// A change in Perdure's own wording is not a difference. So a run is compared by what was stated for it, and is
// then given the recorded words, which keep its prompts at the size that they had.
import { isDeepStrictEqual } from 'node:util';
import {
  type AgentDefinition,
  type ModelSpec,
  type ToolSpec,
  nameInConfig,
} from '../../../domain/definition.js';
import type { Mode } from '../../../domain/environment.js';
import type { JsonObject } from '../../../domain/json.js';
import type { RecordedCall, RecordedModelStep, RecordedRun } from '../../../domain/recording.js';
import { DEFAULT_INSTRUCTIONS_MARK, type Stated } from '../../../domain/stated.js';
import { statedOf, wasBuiltIn } from '../../../kernel/index.js';
import { PlannerOptions } from '../../strategies/planner/options.js';
import { settingsOfModel } from '../export.js';
import {
  asReleasedStatusTells,
  readReleasedEnvironment,
  readReleasedPlanner,
  readReleasedRun,
} from './released.js';
import type { Rerun } from './rerun.js';

/** The strategies whose tasks, instructions and schemas Perdure writes. */
const OWN_PROGRAMS = ['planner', 'coordinator'];

interface Turn {
  recorded: Pick<RecordedModelStep, 'step' | 'name' | 'without_tools'>;
  definition: AgentDefinition;
  model: ModelSpec;
  /** The run's present mode. It is not set for a coding CLI, which is sent no status. */
  mode?: Mode;
}

/** Compares what every turn's request is made from: the model, the instructions, the tools and the environment. */
export function compareAgent(rerun: Rerun, { recorded, definition, model, mode }: Turn): void {
  const { compare, recorded: run } = rerun;
  const { step, name, without_tools } = recorded;
  const same = (part: string, before: unknown, now: unknown) =>
    compare.same({ step, what: 'request', part }, before, now);
  const now = statedOf(definition);
  const before = run.stated ?? readReleasedRun(run, now);

  same('model', run.models[name], settingsOfModel(model));
  for (const part of ['instructions', 'tool_graph', 'skills', 'output_schema'] as const)
    same(part, before[part], now[part]);
  const tools = before.tools.filter((tool) => !without_tools.includes(tool.name));
  same('tools', namesOf(tools), namesOf(now.tools));
  tools.forEach((tool, index) => same(`the tool ${tool.name}`, tool, now.tools[index]));
  same('delegates', before.delegates, now.delegates);
  same('shared notes', before.shared_notes, now.shared_notes);
  if (definition.tools.some(({ isUnlisted }) => isUnlisted)) {
    const remote = definition.tools.flatMap(({ source }) => (source.type === 'remote' ? [source] : []));
    same(
      'tools of servers',
      run.remote_tools.map(({ server, name }) => `${server}: ${name}`).join('\n'),
      remote.map(({ server, tool }) => `${server}: ${tool}`).join('\n'),
    );
  }
  if (!mode) return;

  same('status', before.has_status ? 'sent' : 'never', now.has_status ? 'sent' : 'never');
  if (run.stated) same('environment', before.environment, now.environment);
  // The tools are the same, so a run that is not told of its environment today was not told of it then.
  else if (now.environment) {
    const earlier = rerun.parent ? [] : rerun.trial.recording.earlier;
    const told = readReleasedEnvironment(run, step, earlier);
    same('environment', told, asReleasedStatusTells(now.environment, mode));
  }
}

const namesOf = (tools: { name: string }[]) => tools.map(({ name }) => name).join('\n');

/** Today's definition in the recorded run's words. What was stated for it stays today's. */
export function inRecordedWords(
  { recorded: run, stage }: Rerun,
  definition: AgentDefinition,
): AgentDefinition {
  const hasEveryTool =
    definition.stated?.instructions.startsWith(DEFAULT_INSTRUCTIONS_MARK) === true ||
    stage.live.current.agents.get(nameInConfig(definition))?.tools.includes('*');
  const tools = definition.tools.flatMap((tool): ToolSpec[] => {
    const recorded = run.tools.find(({ name }) => name === tool.name);
    const isOwn = tool.hasOwnSchema && tool.statedDescription === undefined;
    // The `default` agent and one that lists `*` get each built-in tool that a release adds, by no edit of theirs.
    if (!recorded) return hasEveryTool && isOwn && !wasBuiltIn(tool) ? [] : [tool];
    const description = isOwn || tool.statedDescription === '' ? recorded.description : tool.description;
    return [{ ...tool, description, parameters: tool.hasOwnSchema ? recorded.parameters : tool.parameters }];
  });
  return { ...definition, instructions: run.instructions, tools };
}

/** Whether one of Perdure's own strategies made this call. */
export function isByOwnProgram({ strategy }: AgentDefinition, { caller_step }: RecordedCall): boolean {
  return OWN_PROGRAMS.includes(strategy) && caller_step === null;
}

/** Compares what such a strategy writes into its tasks for the operator. Its sub-agents are compared by themselves. */
export function compareProgram(rerun: Rerun, step: number, definition: AgentDefinition): void {
  const { compare, recorded: run } = rerun;
  const same = (part: string, before: unknown, now: unknown) =>
    compare.same({ step, what: 'request', part }, before, now);
  const now = statedOf(inRecordedWords(rerun, definition));
  const before = run.stated ?? readReleasedRun(run, now);
  same('delegates', before.delegates, now.delegates);
  if (definition.strategy !== 'planner') return;

  same('tools', namesOf(before.tools), namesOf(now.tools));
  const today = plannerTermsOf(now, run);
  const recorded = run.stated ? plannerTermsOf(run.stated, run) : readReleasedPlanner(run);
  for (const [part, value] of Object.entries(recorded))
    if (value !== undefined) same(part, value, today[part]);
}

/** The planner's other options decide which calls it makes, and a run that made no plan met none of these. */
function plannerTermsOf({ program }: Stated, { steps }: RecordedRun): JsonObject {
  const options = PlannerOptions.safeParse(program?.options).data;
  const hasPlan = steps.some((step) => step.kind === 'tool' && step.known_as === 'plan/1');
  const { max_depth, max_width, ask_for_help } = (hasPlan && options) || {};
  return { description: program?.description.trimStart(), max_depth, max_width, ask_for_help };
}

/** The arguments of such a strategy's call, recorded or today's, without what Perdure has worded. */
export function statedArguments(
  args: JsonObject | null,
  today: JsonObject | null,
  definition: AgentDefinition,
): JsonObject {
  const { agent, approvers, command, max_usd, max_turns, read_only, output_schema } = args ?? {};
  const isOwnSchema =
    today?.output_schema && !isDeepStrictEqual(today.output_schema, definition.output_schema);
  return {
    agent,
    approvers,
    command,
    max_usd,
    max_turns,
    read_only,
    output_schema: isOwnSchema ? undefined : output_schema,
  };
}
