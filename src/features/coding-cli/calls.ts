import { hash } from 'node:crypto';
import { stringify } from 'safe-stable-stringify';
import type { JsonObject } from '../../domain/json.js';
import { isFinished } from '../../domain/step.js';
import type { CallResult } from '../../domain/transcript.js';
import type { WorkspaceState } from '../../domain/workspace.js';
import {
  type CallEnding,
  type ClaimedToolStep,
  type KeyedCall,
  type Passage,
  Suspended,
  deniedFor,
  findStep,
  getStep,
  hookRequestOfTool,
  openKeyed,
} from '../../kernel/index.js';
import { storeResultImages } from '../../platform/models/images.js';
import { type StepRow, unpack } from '../../platform/store/tables.js';
import type { OwnTool, Permit, WireResult } from './dialect.js';
import type { Session } from './session.js';

/** Keeps a session well within the size limit of a Temporal history. The next session continues the work. */
export const MAX_CALLS_PER_SESSION = 1000;

const LOST: WireResult = { text: 'The CLI reported no result.', isError: true, images: [] };

/** The tool calls of one session. Each is a step, judged like any other. */
export class Calls {
  /** How many calls have been passed to the workflow. */
  handedOver = 0;
  /** Each call's step, by the CLI's id for the call. */
  readonly #steps = new Map<string, number>();
  readonly #results = new Map<string, CallResult>();
  readonly #permits = new Map<string, Promise<Permit>>();
  /** The CLI's own calls that have been allowed, and whose results it has not yet reported. */
  readonly #running = new Map<number, { claimed: ClaimedToolStep; after: Passage['after']; id: string }>();

  constructor(private readonly session: Session) {}

  /** Whether the CLI may make one of its own calls. To ask twice about the same is one step. */
  permit(id: string, tool: OwnTool, input: JsonObject): Promise<Permit> {
    const call = this.#keyed(id, tool.as, tool.toOurs(input));
    const permit = this.#permits.get(call.key) ?? this.#judge(id, call, tool, input);
    this.#permits.set(call.key, permit);
    return permit;
  }

  /** Has the workflow make a call to one of our tools. */
  async make(id: string, name: string, args: JsonObject): Promise<CallResult> {
    const step = await this.#open(id, this.#keyed(id, name, args), { isOurs: true });
    return resultOf(await this.#finished(step));
  }

  /** Records the results of the CLI's own calls, with the files that they left. */
  async record(results: Map<string, WireResult>, workspace: WorkspaceState): Promise<void> {
    const { store, redact } = this.session;
    for (const [step, { claimed, after, id }] of this.#running) {
      const { text, isError, images: data } = results.get(id) ?? LOST;
      const decoded = data.map((image) => Buffer.from(image, 'base64'));
      const ending = await after({ text: redact(text), isError, hasImages: decoded.length > 0 }).then(
        async (vetted) => {
          const { images, notes } = await storeResultImages(store.blobs, decoded);
          return { text: redact(vetted) + notes, images };
        },
        (error: unknown) => ({
          text: `The call was made, but its result was withheld: ${deniedFor(error)}`,
          isWithheld: true,
        }),
      );
      await this.#commit(claimed, { kind: isError ? 'failed' : 'returned', ...ending, workspace });
      this.#running.delete(step);
    }
  }

  /** The result that the model reads. A recorded result always wins over the one that the CLI reports. */
  async resultOf(id: string, reported: WireResult = LOST): Promise<CallResult> {
    const step = this.#steps.get(id);
    if (step === undefined) return { text: this.session.redact(reported.text), isError: reported.isError };
    // A CLI that has given up on a call must not lead the model to make it again.
    const result = this.#results.get(id) ?? resultOf(await this.#finished(step));
    this.#results.set(id, result);
    return result;
  }

  /** The arguments are part of the key, so that a decision on one call is never taken for another's. */
  #keyed(id: string, name: string, args: JsonObject): KeyedCall {
    const digest = hash('sha256', stringify([id, name, args]), 'base64url');
    return { key: `#${this.session.id}#${digest}`, name, arguments: args };
  }

  async #open(id: string, call: KeyedCall, { isOurs }: { isOurs: boolean }): Promise<number> {
    const step = await this.session.change(async (change) => {
      const [row] = await openKeyed(change, [call], await getStep(change, this.session.step.claim.step));
      if (!row) throw new Error('a call got no step');
      if (isOurs) await change.tellWorkflow({ kind: 'inner_calls', steps: [row.step] });
      return row.step;
    });
    if (isOurs) this.handedOver++;
    this.#steps.set(id, step);
    return step;
  }

  async #judge(id: string, call: KeyedCall, tool: OwnTool, input: JsonObject): Promise<Permit> {
    const step = await this.#open(id, call, { isOurs: false });
    const claimed = await this.claim(step);
    if (claimed) {
      const { hooks } = claimed.config;
      const passage = await hooks.beforeTool(hookRequestOfTool(claimed)).catch(deniedFor);
      if (typeof passage === 'string') {
        await this.#commit(claimed, { kind: 'denied', text: `Not run: ${this.session.redact(passage)}` });
      } else if (passage.answer !== undefined) {
        await this.#commit(claimed, { kind: 'returned', text: this.session.redact(passage.answer) });
      } else {
        this.#running.set(step, { claimed, after: passage.after, id });
        return { isAllowed: true, input: tool.toTheirs(claimed.arguments, input) };
      }
    }
    return { isAllowed: false, reason: resultOf(await this.#finished(step)).text };
  }

  /** Claims one of the CLI's own calls, after its approval if it needs one. Returns nothing if it is refused. */
  async claim(step: number): Promise<ClaimedToolStep | undefined> {
    const { session } = this;
    const { db } = session.store;
    for (;;) {
      const verdict = await session.change(async (change) => {
        const claimed = await session.toolSteps.claim(change, { step, isByCaller: true });
        // Decisions come to the workflow, as signals.
        if (claimed.kind === 'wait') await change.tellWorkflow({ kind: 'inner_calls', steps: [step] });
        return claimed;
      });
      if (verdict.kind === 'claimed') return verdict;
      if (verdict.kind === 'done') return undefined;
      if (verdict.kind !== 'wait') throw new Suspended();
      this.handedOver++;
      const approval = db.selectFrom('approvals').select('status').where('id', '=', verdict.gate.approvalId);
      await session.waitFor(async () => (await approval.executeTakeFirstOrThrow()).status !== 'pending');
    }
  }

  async #commit(claimed: ClaimedToolStep, ending: CallEnding): Promise<void> {
    await this.session.change((change) => this.session.toolSteps.commit(change, claimed, ending));
  }

  async #finished(step: number): Promise<StepRow> {
    const { store, step: own } = this.session;
    let row: StepRow | undefined;
    await this.session.waitFor(async () => {
      row = await findStep(store.db, own.claim.runId, step);
      return row !== undefined && isFinished(row);
    });
    return row as StepRow;
  }
}

export function resultOf(row: StepRow): CallResult {
  const preface = row.edited ? `[The approver changed the arguments to ${row.arguments}]\n` : '';
  return {
    text: preface + (unpack(row.result) ?? ''),
    isError: row.status !== 'completed',
    id: `${row.run_id}-${row.step}`,
    images: unpack(row.images) ?? undefined,
  };
}
