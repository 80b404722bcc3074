// A chat is a thread under a name that the page chose. Each message from the user is one run in it.
import { extension } from 'mime-types';
import { z } from 'zod';
import type { Decision } from '../../domain/approval.js';
import { Refusal } from '../../domain/refusal.js';
import { hasEnded } from '../../domain/run.js';
import type { Upload } from '../../domain/workspace.js';
import {
  belongingOf,
  createThread,
  findApproval,
  findEarlierRun,
  findRun,
  getRun,
  hashOf,
  inputsOf,
  keptApart,
  listMessages,
  mayDecide,
  requireAgent,
  requireRole,
} from '../../kernel/index.js';
import { NO_TEXT } from '../../platform/models/replay.js';
import type { ApprovalRow, Db } from '../../platform/store/tables.js';
import { Attachments } from '../protocols/attachments.js';
import type { Exchange } from '../protocols/exchange.js';

const MAX_RUNS_IN_HISTORY = 100;
const IMAGE_TYPE = /^image\/(png|jpeg|gif|webp)$/;

export const ChatId = z.string().min(1).max(256);

export interface UserMessage {
  id: string;
  text: string;
  files: { name?: string; mediaType: string; url: string }[];
}

export interface PastMessage {
  id: string;
  role: 'user' | 'assistant';
  text: string;
  runId: string;
}

/** The approvals of a run and its sub-agents on which nobody has decided. */
export async function openApprovalsOf({ store, caller }: Exchange, runId: string): Promise<ApprovalRow[]> {
  const { pending_approvals: ids } = await getRun(store, caller.tenant, runId);
  const rows = await Promise.all(ids.map((id) => findApproval(store.db, caller.tenant, id)));
  return rows.filter(({ status, decision }) => status === 'pending' && decision === null);
}

/** Those of them that are put to this caller. Neither protocol has words for an unknown outcome. */
export async function askedOf({ store, caller }: Exchange, open: ApprovalRow[]): Promise<ApprovalRow[]> {
  const asked = [];
  for (const approval of open)
    if (approval.kind !== 'unknown_outcome' && (await mayDecide(store.db, approval, caller)))
      asked.push(approval);
  return asked;
}

export class Chat {
  private constructor(
    private readonly exchange: Exchange,
    private readonly agent: string,
    private readonly id: string,
  ) {}

  /** It stores nothing. Each subject has names of its own, and all the keys of a tenant share theirs. */
  static async open(exchange: Exchange, agent: string, name: string): Promise<Chat> {
    const { caller } = exchange;
    requireAgent(caller, agent);
    await exchange.agents.get(caller.tenant, agent);
    return new Chat(exchange, agent, hashOf([caller.tenant, agent, caller.token?.subject ?? null, name]));
  }

  /**
   * Returns the run that answers a message. The same message gives the same run, unless that has ended and
   * `again` asks for another answer.
   */
  async send(message: UserMessage, { again = false } = {}): Promise<string> {
    const { store, caller, submissions } = this.exchange;
    if (!message.text.trim() && message.files.length === 0)
      throw Refusal.ofField('messages', 'the last message is blank');
    const requestHash = hashOf([this.id, message]);
    const after = (runId?: string) => ({ key: `chat ${hashOf([requestHash, runId])}`, requestHash });
    const findRunAfter = (runId?: string) =>
      findEarlierRun({ db: store.db }, caller.tenant, keptApart(caller, after(runId)));

    let replaced: string | undefined;
    let runId = (await this.#runOfPast(message)) ?? (await findRunAfter());
    while (again && runId && hasEnded(await findRun(store.db, caller.tenant, runId))) {
      replaced = runId;
      runId = await findRunAfter(replaced);
    }
    if (!runId) {
      const uploads = await this.#keepFiles(message);
      const input = message.text.trim() ? message.text : NO_TEXT;
      const submission = { agent: this.agent, input, uploads, thread_id: await this.#ensureThread() };
      runId = await submissions.submit(caller, submission, after(replaced));
      await this.#cancelAskingBefore(runId);
    }
    return runId;
  }

  /** The runs that have not ended, in the order of their turns. */
  async liveRuns(): Promise<string[]> {
    const runs = await this.#runs().where('ended_at', 'is', null).orderBy('runs.id').execute();
    return runs.map(({ id }) => id);
  }

  async latestRun(): Promise<string | undefined> {
    return (await this.#runs().orderBy('runs.id', 'desc').limit(1).executeTakeFirst())?.id;
  }

  async hasRun(id: string): Promise<boolean> {
    return (
      /^run_\w+$/.test(id) && (await this.#runs().where('runs.id', '=', id).executeTakeFirst()) !== undefined
    );
  }

  /** Records the decision that `decisionOn` finds for each open approval. A page may well send one twice. */
  async decide(decisionOn: (approval: ApprovalRow) => Decision | undefined): Promise<void> {
    const { caller, decisions } = this.exchange;
    for (const runId of await this.liveRuns()) {
      for (const approval of await openApprovalsOf(this.exchange, runId)) {
        const decision = decisionOn(approval);
        if (!decision) continue;
        if (!caller.token) requireRole(caller, 'approve');
        await decisions
          .record(caller, { approvalId: approval.id, decision })
          .catch(unless('approval_closed'));
      }
    }
  }

  /** The inputs and answers of the latest runs, oldest first. */
  async history(): Promise<PastMessage[]> {
    const { store, caller } = this.exchange;
    const threadId = await this.#findThread(store.db);
    if (!threadId) return [];
    const newestFirst = this.#runs().orderBy('runs.id', 'desc');
    const tooOld = await newestFirst.limit(1).offset(MAX_RUNS_IN_HISTORY).executeTakeFirst();
    const page = { limit: MAX_RUNS_IN_HISTORY, cursor: tooOld?.id };
    const { data } = await listMessages(store.db, caller.tenant, threadId, page);
    return data.map(({ role, text, run_id: runId }, at) => {
      const nth = at - data.findIndex(({ run_id }) => run_id === runId);
      return { id: role === 'user' ? `${runId}-input-${nth}` : runId, role, text, runId };
    });
  }

  /** A message from `history` has been answered, although the page first sent it under another id. */
  async #runOfPast({ id, text }: UserMessage): Promise<string | undefined> {
    const [, runId, nth] = /^(run_\w+)-input-(\d+)$/.exec(id) ?? [];
    if (!runId || !(await this.hasRun(runId))) return undefined;
    return (await inputsOf(this.exchange.store.db, runId))[Number(nth)] === text ? runId : undefined;
  }

  /** A user who writes instead of answering has moved on, and the new run would otherwise wait for ever. */
  async #cancelAskingBefore(runId: string): Promise<void> {
    const { exchange } = this;
    for (const earlier of (await this.liveRuns()).filter((id) => id < runId)) {
      const asked = await askedOf(exchange, await openApprovalsOf(exchange, earlier));
      if (asked.length > 0)
        await exchange.steering.cancel(exchange.caller, earlier).catch(unless('run_ended'));
    }
  }

  async #keepFiles({ files }: UserMessage): Promise<Upload[]> {
    if (files.length === 0) return [];
    const attachments = new Attachments(this.exchange);
    const takesImages = await attachments.areImagesShownTo(this.agent);
    const uploads: Upload[] = [];
    for (const [at, { name, mediaType, url }] of files.entries()) {
      // A page must not be able to make the service fetch an address.
      if (!/^data:[^,]*;base64,/i.test(url))
        throw Refusal.ofField(
          'messages',
          'send each file inside the message, in base64, and not by its address',
        );
      const path = name ?? `attachment-${at + 1}.${extension(mediaType) || 'bin'}`;
      const upload = await attachments.keep(path, await attachments.read(url, 'messages'));
      uploads.push({ ...upload, isImage: takesImages && IMAGE_TYPE.test(mediaType) });
    }
    return uploads;
  }

  #runs() {
    return this.exchange.store.db
      .selectFrom('runs')
      .innerJoin('chats', 'chats.thread_id', 'runs.thread_id')
      .select('runs.id')
      .where('chats.id', '=', this.id);
  }

  async #findThread(db: Db): Promise<string | undefined> {
    const chat = db.selectFrom('chats').select('thread_id').where('id', '=', this.id);
    return (await chat.executeTakeFirst())?.thread_id;
  }

  #ensureThread(): Promise<string> {
    const { store, caller } = this.exchange;
    return store.transact(async (tx) => {
      await tx.lockName(`chat ${this.id}`);
      const known = await this.#findThread(tx.db);
      if (known) return known;
      const thread = await createThread(tx.db, caller.tenant, { belongs: belongingOf(caller) });
      await tx.db.insertInto('chats').values({ id: this.id, thread_id: thread.id }).execute();
      return thread.id;
    });
  }
}

function unless(code: Refusal['code']): (error: unknown) => void {
  return (error) => {
    if (!(error instanceof Refusal && error.code === code)) throw error;
  };
}
