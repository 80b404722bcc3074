// Why a call is asked about, for an approver who has not read the config.
import type { Effect } from '../definition.js';
import { type JsonObject, isJsonObject } from '../json.js';
import { type ApprovalSettings, type Rule, leadingWordsOf } from './rules.js';

const WHAT_IT_DOES: Record<Effect, string> = {
  read: 'This call only reads, but this agent must ask before every call.',
  workspace: 'This call changes the run’s files or runs code, and this agent must ask before it does that.',
  idempotent: 'This call changes something in the outside world.',
  external: 'This call acts in the outside world, and it may not be possible to undo it.',
};

const COMPARISONS = new Map([
  ['const', 'is'],
  ['enum', 'is one of'],
  ['minimum', 'is at least'],
  ['maximum', 'is at most'],
  ['exclusiveMinimum', 'is over'],
  ['exclusiveMaximum', 'is under'],
  ['pattern', 'matches'],
]);

export function asSentence(clause: string): string {
  return clause.charAt(0).toUpperCase() + clause.slice(1) + (/[.?!]$/.test(clause) ? '' : '.');
}

export function explainPolicy(policy: ApprovalSettings['policy'], effect: Effect, concern?: string): string {
  const cause = concern === undefined ? WHAT_IT_DOES[effect] : asSentence(concern);
  return policy === 'smart' ? `${cause} The model that rates calls did not clear it.` : cause;
}

export function explainRule(rule: Rule): string {
  const words = leadingWordsOf(rule);
  const target = words ? `commands that may run "${words.join(' ')}"` : `calls of ${rule.tool}`;
  const conditions = Object.entries(rule.when ?? {}).map(
    ([name, schema]) => `${name} ${conditionOf(schema)}`,
  );
  return `A rule asks for approval of ${target}${conditions.length > 0 ? ` when ${conditions.join(' and ')}` : ''}.`;
}

function conditionOf(schema: JsonObject): string {
  const keywords = Object.keys(schema).filter((keyword) => keyword !== 'type');
  if (keywords.length === 0 || keywords.some((keyword) => !COMPARISONS.has(keyword)))
    return `fits ${JSON.stringify(schema)}`;
  const show = (value: unknown): string =>
    Array.isArray(value) && !value.some(isJsonObject) ? value.map(show).join(', ') : JSON.stringify(value);
  return keywords.map((keyword) => `${COMPARISONS.get(keyword)} ${show(schema[keyword])}`).join(' and ');
}
