import type { AgentDefinition, Effect, ToolSpec } from '../definition.js';
import type { Environment } from '../environment.js';
import type { JsonObject } from '../json.js';
import { knownNames } from '../text.js';
import { explainPolicy, explainRule } from './explain.js';
import { successorsOf, toolsOfGraph } from './graph.js';
import {
  type ApprovalSettings,
  type Call,
  type Check,
  type Rule,
  commandOf,
  describeRule,
  leadingWordsOf,
  mayCover,
  surelyCovers,
} from './rules.js';
import { namesItsProgram, wordsOf } from './shell.js';

/** What a verdict rests on, for the audit trail and the approver. */
export interface Grounds {
  source: 'policy' | 'rule' | 'allowance';
  reason: string;
}

export type Verdict =
  | ({ kind: 'deny' } & Grounds)
  | ({ kind: 'allow'; tool: ToolSpec; effect: Effect } & Grounds)
  | ({ kind: 'ask'; tool: ToolSpec; effect: Effect } & Asking & Grounds);

interface Asking {
  /** The reason in plain words. */
  why: string;
  approvers?: string[];
  isWaivable?: boolean;
}

/** A run's agent, with the run's present mode and today's `deny` rules, and what has happened in it. */
export interface Authority extends Pick<
  AgentDefinition,
  'tools' | 'approval' | 'environment' | 'tool_graph'
> {
  /** Tools that a person has allowed for the rest of the run. */
  granted: string[];
  /** The last tool of the graph that succeeded: null if none has, and undefined while that is not yet known. */
  previousTool?: string | null;
  /** The policies of the agents above a sub-agent. */
  above?: ApprovalSettings[];
  /** Checks an argument against a rule's `when`. */
  check: Check;
}

const CHANGES: Effect[] = ['workspace', 'idempotent', 'external'];

const GATED_EFFECTS: Record<ApprovalSettings['policy'], Effect[]> = {
  auto: [],
  gated: ['idempotent', 'external'],
  strict: CHANGES,
  smart: CHANGES,
  manual: ['read', ...CHANGES],
  deny_mutations: [],
};

/** The one place that decides whether a call may run. Deny beats ask, and ask beats allow. */
export function judgeCall(agent: Authority, call: Call): Verdict {
  return (agent.above ?? [])
    .map((approval) => judgeUnder({ ...agent, approval }, call))
    .reduce(stricterOf, judgeUnder(agent, call));
}

function stricterOf(a: Verdict, b: Verdict): Verdict {
  if (a.kind === 'deny' || b.kind === 'allow') return a;
  if (b.kind === 'deny' || a.kind === 'allow') return b;
  const approvers = commonApprovers([a, b]);
  if (approvers?.length === 0) return NO_APPROVER;
  return { ...(a.isWaivable ? b : a), approvers };
}

/** Returns the approvers that all the lists share, or nothing if no ask names any. */
export function commonApprovers(asks: { approvers?: string[] }[]): string[] | undefined {
  const lists = asks.flatMap(({ approvers }) => (approvers ? [approvers] : []));
  return lists[0]?.filter((name) => lists.every((list) => list.includes(name)));
}

const NO_APPROVER = deny('rule', 'Not run: it falls under rules that have no approver in common.');

function judgeUnder(agent: Authority, call: Call): Verdict {
  const { approval } = agent;
  const tool = agent.tools.find(({ name }) => name === call.name);
  if (!tool) {
    const listed = agent.tools.filter((each) => !each.isUnlisted).map(({ name }) => name);
    return deny('policy', `There is no tool named "${call.name}" ${knownNames(listed)}.`);
  }
  const effect = effectOf(tool, call.arguments, agent.environment);
  const verdict = <const Kind>(kind: Kind, source: Grounds['source'], reason: string) =>
    ({ kind, tool, effect, source, reason }) as const;
  const ask = (source: Grounds['source'], reason: string, why: string) => ({
    ...verdict('ask', source, reason),
    why,
  });

  // These two are steps of a strategy. Rules on an agent's tools do not apply to them.
  if (tool.isOwnWork) return verdict('allow', 'policy', 'the agent’s own work');
  if (tool.asks === 'confirmation') {
    const approvers = call.arguments.approvers as string[] | undefined;
    const question = String(call.arguments.question);
    return { ...ask('policy', question, question), approvers };
  }
  const denial = denialOf(agent, call, tool, effect);
  if (denial) return denial;

  const askRules = approval.ask.filter((rule) => mayCoverEither(rule, call, tool, agent.check));
  const isOpaque = isOpaqueCommand(approval, call);
  if (askRules.length > 0 || isOpaque) {
    // A command that cannot be read may be any that a rule is about.
    const binding = isOpaque ? [...askRules, ...approval.ask.filter(leadingWordsOf)] : askRules;
    const approvers = commonApprovers(binding);
    if (approvers?.length === 0) return NO_APPROVER;
    const reason = askRules[0]
      ? `ask: ${describeRule(askRules[0])}`
      : 'the shell rules cannot tell what this command runs';
    const why = askRules[0]
      ? explainRule(askRules[0])
      : 'There are rules on commands, and it is not clear which programs this one would run.';
    return { ...ask('rule', reason, why), approvers };
  }

  if (tool.asks === 'question') return ask('policy', 'a question', 'The agent has a question.');
  if (agent.granted.includes(tool.name) && !tool.always_asks)
    return verdict('allow', 'rule', 'allowed for the rest of the run');
  if (tool.requires_approval)
    return ask('policy', 'requires_approval', `Every call of ${tool.name} needs approval.`);
  const allowRule = approval.allow.find((rule) =>
    surelyCovers(rule, { ...call, name: tool.real_name ?? call.name }, agent.check),
  );
  if (allowRule) return verdict('allow', 'rule', `allow: ${describeRule(allowRule)}`);
  const concern = approval.policy === 'auto' ? undefined : call.concern;
  const reason = `${approval.policy}: ${concern ?? `the effect is ${effect}`}`;
  if (!concern && !GATED_EFFECTS[approval.policy].includes(effect)) return verdict('allow', 'policy', reason);
  const why = explainPolicy(approval.policy, effect, concern);
  return { ...ask('policy', reason, why), isWaivable: approval.policy === 'smart' };
}

function mayCoverEither(rule: Rule, call: Call, { real_name: name }: ToolSpec, check: Check): boolean {
  return mayCover(rule, call, check) || (name !== undefined && mayCover(rule, { ...call, name }, check));
}

function deny(source: Grounds['source'], reason: string): Verdict {
  return { kind: 'deny', source, reason };
}

function denialOf(
  { approval, environment, tool_graph: graph, previousTool, check }: Authority,
  call: Call,
  tool: ToolSpec,
  effect: Effect,
): Verdict | undefined {
  if (tool.isWithdrawn) return deny('rule', `Not run: ${tool.name} has been taken away from this agent.`);
  const rule = approval.deny.find((each) => mayCoverEither(each, call, tool, check));
  if (rule) return deny('rule', `Not run: a rule denies it (${describeRule(rule)}).`);
  if (environment.mode === 'plan' && tool.workspace === 'writes') {
    return deny(
      'policy',
      `Not run: in plan mode the workspace is read-only, so ${tool.name} cannot be used.`,
    );
  }
  if (approval.policy === 'deny_mutations' && effect !== 'read')
    return deny('policy', 'Not run: this agent may only read (deny_mutations).');
  if (!graph || previousTool === undefined || !toolsOfGraph(graph).includes(tool.name)) return undefined;
  const open = successorsOf(graph, previousTool);
  if (open.includes(tool.name)) return undefined;
  const place = previousTool === null ? 'first' : `after ${previousTool}`;
  const others = open.join(', ') || 'nothing';
  return deny('rule', `Not run: ${tool.name} cannot come ${place}. What can: ${others}.`);
}

/** Whether there are rules on commands, and this is one that they cannot be sure of. */
function isOpaqueCommand({ allow, ask, deny: denyRules }: ApprovalSettings, call: Call): boolean {
  const command = commandOf(call);
  if (command === undefined) return false;
  const hasGuards = [...ask, ...denyRules].some(leadingWordsOf);
  const words = wordsOf(command);
  return words ? hasGuards && !namesItsProgram(words) : hasGuards || allow.some(leadingWordsOf);
}

export function effectOf(tool: ToolSpec, args: JsonObject, { mode, mounts, network }: Environment): Effect {
  const own = tool.effectOfCall?.(args);
  if (own) return own;
  const reachesOut =
    mode === 'build-unsafe' ||
    network.allow.length > 0 ||
    (mode !== 'plan' && mounts.some(({ writable }) => writable));
  if (tool.workspace === 'runs_code' && reachesOut) return 'external';
  const byAction = Object.entries(tool.effect_by_action ?? {}).find(([action]) => action === args.action);
  return byAction?.[1] ?? tool.effect;
}
