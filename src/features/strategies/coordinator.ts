import { z } from 'zod';
import { Refusal } from '../../domain/refusal.js';
import { Name } from '../../domain/scalars.js';
import { type Director, defineStrategy } from '../../domain/strategy.js';
import { cutMiddle } from '../../domain/text.js';
import { toJsonSchema } from '../../domain/tool-schema.js';
import { asText, decide, describeAgents, oneOf, paragraphs, taskWithEarlier } from './director.js';

const MAX_CONVERSATION_CHARS = 120_000;
const WORD_CHARACTER = /[\p{sc=Latin}\p{sc=Cyrillic}\p{sc=Greek}\d]/u;
const END_OF_CLAUSE = /[.,;:!?\n—–]|\s-\s/;

const Options = z.strictObject({
  /** Who speaks next: the next of `delegates`, the one that the agent's model picks, or the one that the speaker names. */
  next: z.enum(['in_turn', 'moderator', 'handoff']).default('in_turn'),
  stop: z
    .strictObject({
      max_messages: z.int().min(1).max(1000).default(12),
      /** A message that says one of these is the last. */
      on_text: z.preprocess(
        (value) => (typeof value === 'string' ? [value] : value),
        z.array(z.string().min(1)).default([]),
      ),
      after_agent: Name.optional(),
    })
    .prefault({}),
  output: z.enum(['last_message', 'summary']).default('last_message'),
});
type Options = z.infer<typeof Options>;

interface Message {
  agent: string;
  text: string;
  step: number;
}

/** Several agents on one conversation and one workspace, one at a time. */
export const coordinator = defineStrategy({
  options: Options,
  uses: ({ stop }, delegates) => [
    ...requireSome(delegates).map((name) => ({ kind: 'agent' as const, name, field: 'delegates' })),
    ...(stop.after_agent
      ? [{ kind: 'agent' as const, name: stop.after_agent, field: 'options.stop.after_agent' }]
      : []),
  ],
  async run(director) {
    const { options, outputSchema } = director;
    const messages: Message[] = [];
    const show = (state: { speaking: string | null; stopped_by: string | null }) =>
      director.publish({ ...state, messages: messages.map(({ agent, step }) => ({ agent, step })) });

    let handedTo: string | null = director.delegates[0]?.name ?? null;
    let stoppedBy: string | undefined;
    while (!stoppedBy) {
      const turn = await nextTurn(director, messages, handedTo);
      if (!turn) {
        stoppedBy = options.next;
        break;
      }
      show({ speaking: turn.agent, stopped_by: null });
      const { next, ...message } = await speak(director, messages, turn);
      messages.push(message);
      handedTo = next;
      stoppedBy = stopOf(options, message, messages.length);
    }
    show({ speaking: null, stopped_by: stoppedBy });
    if (stoppedBy === 'max_messages' && wasCutShort(options, handedTo)) {
      const message = `The conversation reached max_messages (${messages.length}) before it came to its end, so its result may be unfinished.`;
      director.warn('max_messages', message);
    }

    if (options.output === 'last_message' && !outputSchema) return messages.at(-1)?.text;
    const task = `${describe(director, messages)}\n\nThe conversation has ended. Give its result, as the answer to the task.`;
    return (await director.think('summary', { task, outputSchema })).output;
  },
});

function requireSome(delegates: string[]): string[] {
  if (delegates.length === 0)
    throw Refusal.ofField('delegates', 'a coordinator needs the agents that take part');
  return delegates;
}

interface Turn {
  agent: string;
  request?: string;
}

async function nextTurn(
  director: Director<Options>,
  messages: Message[],
  handedTo: string | null,
): Promise<Turn | undefined> {
  const { options, delegates } = director;
  if (options.next === 'handoff') return handedTo === null ? undefined : { agent: handedTo };
  if (options.next === 'in_turn') return { agent: delegates[messages.length % delegates.length]?.name ?? '' };
  const shape = z.object({
    next:
      messages.length === 0
        ? oneOf(delegates)
        : oneOf(delegates).nullable().describe('Null if the task is done'),
    request: z.string().describe('What that agent should do now'),
  });
  const { next, request } = await decide(director, `moderate/${messages.length + 1}`, shape, {
    instructions: `You moderate a conversation, and choose who speaks next:\n${describeAgents(delegates)}`,
    task: describe(director, messages),
  });
  return next === null ? undefined : { agent: next, request };
}

async function speak(
  director: Director<Options>,
  messages: Message[],
  { agent, request }: Turn,
): Promise<Message & { next: string | null }> {
  const others = director.delegates.filter(({ name }) => name !== agent);
  const task = paragraphs(
    describe(director, messages),
    `You are ${agent}.${others.length > 0 ? ` The others are:\n${describeAgents(others)}` : ''}`,
    request && `The moderator asks: ${request}`,
    'Do your part now. Your answer is your next message.',
  );
  const key = `message/${messages.length + 1}`;
  if (director.options.next !== 'handoff') {
    const { output, step } = await director.delegate(key, agent, { task });
    return { agent, step, text: asText(output), next: null };
  }
  const shape = z.object({
    message: z.string(),
    next: oneOf(director.delegates)
      .nullable()
      .describe('Who should go on, or null if your message ends the task'),
  });
  const { output, step } = await director.delegate(key, agent, { task, outputSchema: toJsonSchema(shape) });
  const { message, next } = shape.parse(output);
  return { agent, step, text: message, next };
}

function stopOf({ stop }: Options, { agent, text }: Message, count: number): string | undefined {
  if (stop.on_text.some((phrase) => saysPhrase(text, phrase))) return 'on_text';
  if (agent === stop.after_agent) return 'after_agent';
  return count >= stop.max_messages ? 'max_messages' : undefined;
}

/** For a conversation at its limit: whether it was meant to end in some other way. */
function wasCutShort({ next, stop }: Options, handedTo: string | null): boolean {
  if (next === 'handoff') return handedTo !== null;
  return next === 'moderator' || stop.on_text.length > 0 || stop.after_agent !== undefined;
}

/** Writes the conversation as JSON lines, so that no message can pass for another agent's. */
function describe(director: Director, messages: Message[]): string {
  const lines = messages.map(({ agent, text }) => JSON.stringify({ from: agent, text })).join('\n');
  return `${taskWithEarlier(director)}\n\nThe conversation so far:\n${cutMiddle(lines, MAX_CONVERSATION_CHARS) || '(nothing yet)'}`;
}

const TAKES_IT_BACK =
  /\b(not|no|non|un|never|cannot|neither|nor|without|until|unless|if|when|once|before|whether)\b|n['’]t\b/i;
/** Bounds the work for each place at which the phrase stands. */
const MAX_CLAUSE_CHARS = 200;

/**
 * Whether a message says the phrase: as whole words, and neither as a question nor after a negation or a condition
 * in its clause. So "APPROVED" is not said by "NOT APPROVED", "UNAPPROVED" or "Once it is APPROVED, send it".
 */
export function saysPhrase(text: string, phrase: string): boolean {
  for (let at = text.indexOf(phrase); at >= 0; at = text.indexOf(phrase, at + 1)) {
    const end = at + phrase.length;
    const before = text.slice(Math.max(0, at - MAX_CLAUSE_CHARS), at);
    const clause = before.split(END_OF_CLAUSE).at(-1)?.replaceAll('_', ' ') ?? '';
    if (!splitsWord(text, at) && !splitsWord(text, end) && text[end] !== '?' && !TAKES_IT_BACK.test(clause))
      return true;
  }
  return false;
}

function splitsWord(text: string, at: number): boolean {
  return WORD_CHARACTER.test(text[at - 1] ?? '') && WORD_CHARACTER.test(text[at] ?? '');
}
