// Turns a call as it was made into the arguments that will be sent, and the policy's verdict on those.
import type { ToolSpec } from '../../domain/definition.js';
import type { JsonObject } from '../../domain/json.js';
import { type Verdict, judgeCall } from '../../domain/policy/judge-call.js';
import type { Call } from '../../domain/policy/rules.js';
import { type Checked, describeFields } from '../../domain/refusal.js';
import type { Accepted } from '../../domain/tool-schema.js';
import { type ModelReply, type ToolCall, readArguments } from '../../domain/transcript.js';
import type { RunChange } from '../../platform/store/store.js';
import { type StepRow, pack } from '../../platform/store/tables.js';
import type { Config } from '../config/config.js';
import { type ToolResult, recordResult } from '../journal/steps.js';
import type { Unchecked } from '../tools/toolbox.js';
import { type RunAuthority, auditVerdict } from './authority.js';

/** Keeps one turn well inside the size of a Temporal history. */
const MAX_CALLS_A_TURN = 256;

export type Refused = ToolResult & { verdict?: Verdict };
/** Accepted arguments have no verdict if that is left to the call's claim. */
export type Vetted = (Accepted & { verdict?: Exclude<Verdict, { kind: 'deny' }> }) | Refused | Unchecked;

export function denied(verdict: Verdict): Refused {
  return { status: 'denied', text: verdict.reason, verdict };
}

/** The verdict on a call whose arguments have been accepted. */
export async function judge(
  change: RunChange,
  config: Config,
  authority: RunAuthority,
  call: Call,
): Promise<Verdict> {
  const tool = authority.tools.find(({ name }) => name === call.name);
  const mayAsk = [authority.approval, ...(authority.above ?? [])].some(({ policy }) => policy !== 'auto');
  const concern =
    tool && mayAsk
      ? await config.tools.sourceOf(tool).concern?.(tool, call.arguments, { change, definition: authority })
      : undefined;
  return judgeCall(authority, { ...call, concern });
}

/** Users' schemas run outside the transaction, all in one go. */
export async function acceptAll(
  { tx, run }: RunChange,
  { tools }: Config,
  calls: { tool: ToolSpec; args: JsonObject }[],
): Promise<(Checked<Accepted> | Unchecked)[]> {
  const accept = () => Promise.all(calls.map(({ tool, args }) => tools.accept(tool, args, run.tenant)));
  if (calls.every(({ tool, args }) => tools.acceptsQuickly(tool, args))) return accept();
  return tx.outside(JSON.stringify(['accept', calls.map(({ tool, args }) => [tool.name, args])]), accept);
}

/** For each call, its arguments and verdict if it can be made at all, or else its error result. */
export async function vetCalls(
  change: RunChange,
  config: Config,
  authority: RunAuthority,
  calls: (Call | Refused)[],
): Promise<Vetted[]> {
  const sound = calls.flatMap((call) => {
    const tool = 'name' in call && authority.tools.find(({ name }) => name === call.name);
    return tool && !tool.isWithdrawn ? [{ call, tool, args: call.arguments }] : [];
  });
  const accepted = await acceptAll(change, config, sound);
  const vetted: Vetted[] = [];
  for (const call of calls) {
    const checked = accepted[sound.findIndex((each) => each.call === call)];
    if ('status' in call) vetted.push(call);
    else if (!checked) vetted.push(denied(judgeCall(authority, call)));
    else if ('unchecked' in checked) vetted.push(checked);
    else if (!checked.ok) vetted.push(invalid(describeFields(checked.errors).join('; ')));
    else {
      const verdict = await judge(change, config, authority, {
        name: call.name,
        arguments: checked.value.arguments,
      });
      if (verdict.kind !== 'deny') vetted.push({ ...checked.value, verdict });
      // A rehearsal's claim notes what is denied beside what its original did.
      else vetted.push(change.run.rehearsal === null ? denied(verdict) : checked.value);
    }
  }
  return vetted;
}

/** One of a reply's calls, with its arguments read. */
export function readCall(
  config: Config,
  { tools }: RunAuthority,
  reply: ModelReply,
  made: ToolCall,
): Call | Refused {
  const call = config.tools.unwrap(tools, made);
  if (reply.calls.indexOf(made) >= MAX_CALLS_A_TURN)
    return { status: 'failed', text: `Not run: a turn may make at most ${MAX_CALLS_A_TURN} calls.` };
  if (!tools.some(({ name }) => name === call.name)) return { name: call.name, arguments: {} };
  const read = readArguments(call);
  if (reply.stop === 'length' && made === reply.calls.at(-1) && (!read.ok || call.arguments.trim() === ''))
    return {
      status: 'failed',
      text: 'Not run: the arguments were cut off at the output limit. Make a shorter call.',
    };
  return read.ok ? { name: call.name, arguments: read.value } : invalid(read.fault);
}

function invalid(fault: string): Refused {
  return { status: 'failed', text: `Not run, as the arguments are invalid: ${fault}` };
}

export function columnsOf({ arguments: args, given }: Accepted): Pick<StepRow, 'arguments' | 'given'> {
  return { arguments: pack(args), given: given ? pack(given) : null };
}

export async function refuseCall(change: RunChange, row: StepRow, refused: Refused): Promise<void> {
  if (refused.verdict) await auditVerdict(change, row, refused.verdict);
  await recordResult(change, row, { ...refused, doubt: row.in_doubt });
}
