import { z } from 'zod';
import { type AgentDefinition, nameInConfig } from '../../domain/definition.js';
import type { JsonObject } from '../../domain/json.js';
import { messageOf } from '../../domain/text.js';
import type { ModelReply } from '../../domain/transcript.js';
import type { Middleware, ModelRequest, Origin, ToolRequest, ToolResponse } from '../../domain/middleware.js';
import type { RunRow } from '../../platform/store/tables.js';

const HOOK_TIMEOUT_MS = 30_000;

// A guardrail that returns `false`, or its masked text bare, must not pass for one that had no objection.
const Returned = z.object({ text: z.string() }).nullish();

export class Denied extends Error {}

/** Why a hook refused. Any other error is thrown on. */
export function deniedFor(error: unknown): string {
  if (error instanceof Denied) return error.message;
  throw error;
}

/** What the model reads of a call whose result a hook has refused. It must not look undone. */
export function describeWithheld(hasSucceeded: boolean, reason: string): string {
  return `The call ${hasSucceeded ? 'succeeded' : 'was made'}, but its result was withheld: ${reason}`;
}

/** What every hook is told of where a step comes from. */
export function originOf(from: {
  run: Pick<RunRow, 'id' | 'tenant' | 'rehearsal'>;
  definition: AgentDefinition;
  step: number;
  context: JsonObject;
}): Origin {
  const { run, definition, step, context } = from;
  const rehearsal = run.rehearsal !== null;
  return { tenant: run.tenant, agent: nameInConfig(definition), runId: run.id, step, context, rehearsal };
}

/** Calls one hook on copies of its arguments. Returns the text that it gave, if any. */
async function ask<Args extends unknown[]>(
  hook: ((...args: Args) => unknown) | undefined,
  ...args: Args
): Promise<string | undefined> {
  if (!hook) return undefined;
  let timer: NodeJS.Timeout | undefined;
  const overdue = new Promise<never>(
    (_, reject) => (timer = setTimeout(() => reject(new Error('a hook took too long')), HOOK_TIMEOUT_MS)),
  );
  try {
    const returned = Returned.safeParse(await Promise.race([hook(...structuredClone(args)), overdue]));
    if (!returned.success) throw new Error('a hook must return nothing or { text }');
    return returned.data?.text;
  } catch (error) {
    throw new Denied(messageOf(error));
  } finally {
    clearTimeout(timer);
  }
}

export interface Passage {
  answer?: string;
  after: (response: ToolResponse) => Promise<string>;
}

function afterTool(passed: Middleware[], request: ToolRequest): Passage['after'] {
  return async (response) => {
    let { text } = response;
    for (const each of passed.toReversed())
      text = (await ask(each.afterTool?.bind(each), request, { ...response, text })) ?? text;
    return text;
  };
}

/** The config's middleware: `before` hooks run in its order, and `after` hooks in reverse. All throw `Denied`. */
export class Hooks {
  readonly seesTools: boolean;
  readonly vetsResults: boolean;
  private readonly all: Middleware[];

  /** Built-in ones come last, so that a user's guardrail sees a cached result too. */
  constructor(own: Middleware[], builtIn: Middleware[]) {
    this.all = [...own, ...builtIn];
    this.vetsResults = own.some((each) => 'afterTool' in each);
    this.seesTools = this.vetsResults || own.some((each) => 'beforeTool' in each);
  }

  get seesModels(): boolean {
    return this.all.some((each) => 'beforeModel' in each) || this.vetsReplies;
  }

  get vetsReplies(): boolean {
    return this.all.some((each) => 'afterModel' in each);
  }

  /** `after` runs the hooks that lie outside the one that answered, or all of them. */
  async beforeTool(request: ToolRequest): Promise<Passage> {
    for (const [index, each] of this.all.entries()) {
      const answer = await ask(each.beforeTool?.bind(each), request);
      if (answer !== undefined) return { answer, after: afterTool(this.all.slice(0, index), request) };
    }
    return this.resumeTool(request);
  }

  /** For a call that has passed every `beforeTool` already. */
  resumeTool(request: ToolRequest): Passage {
    return { after: afterTool(this.all, request) };
  }

  async beforeModel(request: ModelRequest): Promise<void> {
    for (const each of this.all) await ask(each.beforeModel?.bind(each), request);
  }

  async afterModel(request: ModelRequest, reply: ModelReply): Promise<ModelReply> {
    let { text } = reply;
    for (const each of this.all.toReversed())
      text = (await ask(each.afterModel?.bind(each), request, { text, calls: reply.calls })) ?? text;
    // The provider's own blocks hold the old text too.
    return text === reply.text ? reply : { ...reply, text, extra: undefined };
  }
}
