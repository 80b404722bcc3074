// The mock model. It follows each conversation's plan, gives every reply a new id, and keeps its own books.
import { setTimeout as sleep } from 'node:timers/promises';
import { type ModelRequest, type Outside, type Reply, billFor, textOf } from '../support/outside.js';
import { movedTo, rehearsalsOf, rootOf } from './books.js';
import { NEW_INSTRUCTIONS } from './config.js';
import {
  type Ask,
  type Ledger,
  type ModelCall,
  answerOf,
  now,
  replyIdsIn,
  replyOf,
  termsOf,
} from './ledger.js';
import { type Action, chance } from './plan.js';
import type { Senders } from './senders.js';
import { Traps } from './traps.js';
import { SUMMARY, conversationOf, finalTextOf, roleOf } from './roles.js';

/** What goes wrong with the reply, or what it waits for. */
export type ModelEffect = Pick<Reply, 'error' | 'after'> & { heldUntil?: Promise<unknown> };

type Call = NonNullable<Reply['calls']>[number];

/** Enough for a few turns to fill the narrow model's window. */
const CHATTER = ' Let me think about that once more.'.repeat(50);

export class Provider {
  readonly traps = new Traps<ModelCall, ModelEffect>();
  readonly #plans = new Map<string, Action[][]>();
  readonly #marker: string;

  constructor(
    private readonly outside: Outside,
    private readonly ledger: Ledger,
    private readonly seed: number,
    private readonly senders: Senders,
  ) {
    const task = outside.task((request) => {
      // The ledger has all that the checks need, and a long trial's requests would fill the memory.
      task.requests.length = 0;
      return this.#reply(request);
    });
    this.#marker = task.input;
  }

  /** Returns the words by which the model knows this conversation. The latest such words in a request count. */
  expect(conversation: string, turns: Action[][]): string {
    this.#plans.set(conversation, turns);
    return `${this.#marker} @${conversation}`;
  }

  async #reply(request: ModelRequest): Promise<Reply> {
    const { body, headers, turn } = request;
    const role = roleOf(request);
    const named = conversationOf(request, role);
    const conversation = this.#whoseIs(named, request);
    const turns = ['clerk', 'actor'].includes(role) ? this.#plans.get(named) : [];
    if (!turns) throw new Error(`a request for "${conversation}", which nobody started`);
    const call: ModelCall = {
      id: `r${this.ledger.modelCalls.length}`,
      at: now(),
      conversation,
      process: headers.authorization!.replace('Bearer ', ''),
      ...this.#transcriptOf(request),
      asks: [],
      billedUsd: 0,
      isSpoiled: false,
    };
    const calls = turns[call.summary ? call.history.length : turn]?.map((action, index) =>
      this.#callFor(action, call, { ref: `${call.id}.${index}`, position: call.results.length + index }),
    );
    const text = calls
      ? answerOf(call) + (body.model === 'narrow-1' ? CHATTER : '')
      : finalTextOf(request, role, call);
    this.ledger.modelCalls.push(call);

    const { heldUntil, ...spoil } = this.traps.spring(call) ?? {};
    // It bills all the output that it is allowed, which leaves a cap the least room for error.
    const reply = { text, calls, outputTokens: Infinity, ...spoil };
    call.isSpoiled = Boolean(spoil.error ?? spoil.after);
    call.billedUsd = spoil.error ? 0 : billFor(body, reply).usd;
    const pace = chance(this.seed, conversation.replace(/r\d+/g, ''), turn);
    // A few outlast a worker's drain.
    await Promise.all([
      heldUntil ?? sleep(pace < 0.05 ? 2500 : pace * 500),
      this.senders.signalWaitsOf(call),
    ]);
    call.answeredAt = now();
    return reply;
  }

  /** A rehearsal of a run has that run's task, so its calls are booked under the rehearsal's name in place of the run's. */
  #whoseIs(named: string, { messages: [system] }: ModelRequest): string {
    const rehearsals = rehearsalsOf(this.ledger.orders, rootOf(named), now());
    const isCandidate = textOf(system).includes(NEW_INSTRUCTIONS);
    const order = rehearsals.find(({ rehearsal }) => rehearsal?.isControl && !isCandidate) ?? rehearsals[0];
    return order ? movedTo(order.name, named) : named;
  }

  /** Of a transcript that was compacted, the summary names the earlier replies, and their results are in the books. */
  #transcriptOf({
    messages,
    userTexts,
    results,
  }: ModelRequest): Pick<ModelCall, 'history' | 'results' | 'summary'> {
    const seen = messages.filter(({ role }) => role === 'assistant').flatMap((m) => replyIdsIn(textOf(m)));
    const [, summary, dropped] = (seen.length > 0 && SUMMARY.exec(userTexts.join('\n'))) || [];
    if (!summary) return { history: seen, results };
    const first = replyOf(this.ledger, seen[0]!)!;
    return { summary, history: [...replyIdsIn(dropped!), ...seen], results: [...first.results, ...results] };
  }

  #callFor(action: Action, call: ModelCall, { ref, position }: Omit<Ask, 'kind'>): Call {
    if (action.kind === 'script') {
      const lines = action.inner.map((inner, index) =>
        inPython(this.#callFor(inner, call, { ref: `${ref}.${index}`, position })),
      );
      return ['python', { code: [SCRIPT_HEAD, ...lines].join('\n') }];
    }
    call.asks.push({
      ref,
      position,
      kind: action.kind,
      ...('seconds' in action && { seconds: action.seconds }),
    });
    switch (action.kind) {
      case 'append':
        // A file for each conversation, so that sub-agents merge without conflict. The sleep is for a kill to land in.
        return [
          'shell',
          { command: `echo +${ref} >> ${call.conversation.replace(/-[a-z]+|\//g, '')}.log; sleep 0.3` },
        ];
      case 'audit':
        return ['shell', { command: 'cat *.log' }];
      case 'delegate':
        return ['delegate', { task: this.expect(`${call.conversation}/${ref}`, action.turns) }];
      case 'pay':
        return [action.amount % 3 === 0 ? 'charge' : 'pay', { ref, amount: action.amount }];
      case 'render':
      case 'refund':
        return [action.kind, { ref, amount: action.amount }];
      case 'sleep':
        return ['sleep', { seconds: action.seconds }];
      case 'wait':
        return ['build', { build: call.id }];
      case 'read':
        return ['read_file', { path: 'terms.txt' }];
      case 'write':
        return ['write_file', { path: 'terms.txt', content: termsOf(call.conversation) }];
      case 'leak':
        return ['web_fetch', { url: `${this.outside.url}/tool/leak?ref=${ref}` }];
      default:
        return [action.kind, { ref }];
    }
  }
}

const SCRIPT_HEAD = `import os
from perdure import agent, tools, ToolError
def show(call):
    try: print(call())
    except ToolError as error: print(error)`;

function inPython([name, args]: Call): string {
  const { command, task } = args as { command?: string; task?: string };
  if (command) return `os.system(${JSON.stringify(command)})`;
  if (task) return `show(lambda: agent(${JSON.stringify(task)}))`;
  return `show(lambda: tools.${name}(**${JSON.stringify(args)}))`;
}
