import { setTimeout as sleep } from 'node:timers/promises';
import { asText, headlineOf, visible } from '../../client/format.js';
import { type Approval, type Decision, type Perdure, PerdureError } from '../../client/index.js';
import type { Input } from './input.js';
import { note, showPatch } from './output.js';
import { parseJson } from '../../domain/json.js';

const POLL_MS = 1000;

/** In full: nobody should approve what they were not shown. */
export function showApproval(approval: Approval, show = note): void {
  show(headlineOf(approval), 'yellow');
  for (const call of approval.calls ?? [approval]) {
    if (approval.calls) show(`  ${call.tool}`, 'bold');
    for (const [name, value] of Object.entries(call.arguments))
      show(`  ${visible(`${name}: ${asText(value)}`).replaceAll('\n', '\n    ')}`);
    if (call.diff) showPatch(call.diff, show);
  }
  if (approval.detail && approval.kind !== 'question') show(`  (${approval.detail})`, 'dim');
}

/** Asks until it is decided, here or elsewhere. Returns false if input ends first. */
export async function askApproval(client: Perdure, input: Input, approval: Approval): Promise<boolean> {
  const closed = new AbortController();
  const { signal } = closed;
  void watch(client, approval.id, closed);
  try {
    showApproval(approval);
    for (;;) {
      try {
        const decision = await askDecision((prompt, draft) => input.ask(prompt, { draft, signal }), approval);
        if (signal.aborted) note('That has been settled elsewhere.', 'dim');
        if (signal.aborted || !decision) return signal.aborted;
        await client.decide(approval.id, decision);
        return true;
      } catch (error) {
        if (!(error instanceof SyntaxError || error instanceof PerdureError)) throw error;
        note(error.message, 'red');
        if (error instanceof PerdureError && error.status !== 422) return error.code === 'approval_closed';
      }
    }
  } finally {
    closed.abort();
  }
}

async function watch(client: Perdure, id: string, closed: AbortController): Promise<void> {
  while (!closed.signal.aborted) {
    await sleep(POLL_MS, undefined, { ref: false });
    const now = closed.signal.aborted ? undefined : await client.approval(id).catch(() => undefined);
    if (now && now.status !== 'pending') closed.abort();
  }
}

type Ask = (prompt: string, draft?: string) => Promise<string | undefined>;

async function askDecision(
  ask: Ask,
  { kind, calls, already_made, arguments: args }: Approval,
): Promise<Decision | undefined> {
  if (kind === 'question') {
    const answer = await ask('Answer: ');
    return answer === undefined ? undefined : { decision: 'answer', answer };
  }
  const choices =
    kind === 'unknown_outcome'
      ? '[d]one: it took effect, [r]etry: send it again, [a]bandon'
      : `${already_made ? '[d]one: use its result, [y]es: make it again' : '[y]es'}, [n]o, ${calls ? '' : '[e]dit, '}[a]lways in this run`;
  for (;;) {
    const choice = (await ask(`${choices}: `))?.trim().toLowerCase();
    if (choice === undefined) return undefined;
    const chose = (word: string) => choice === word || choice === word.charAt(0);
    if (kind === 'unknown_outcome') {
      const decision = (['done', 'retry', 'abandon'] as const).find(chose);
      if (decision) return { decision };
    } else if (already_made && chose('done')) {
      return { decision: 'done' };
    } else if (chose('yes') || chose('always')) {
      return { decision: 'approve', for_rest_of_run: chose('always') };
    } else if (chose('no')) {
      return { decision: 'deny', reason: (await ask('Why? The model reads this: '))?.trim() || undefined };
    } else if (chose('edit') && !calls) {
      const edited = await ask('Arguments: ', JSON.stringify(args));
      return edited === undefined
        ? undefined
        : { decision: 'approve', arguments: parseJson(edited) as typeof args };
    }
  }
}
