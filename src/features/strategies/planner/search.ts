import { z } from 'zod';
import type { Delegate } from '../../../domain/definition.js';
import { check, describeFields } from '../../../domain/refusal.js';
import { Name } from '../../../domain/scalars.js';
import type { CallOutcome, Director, Work } from '../../../domain/strategy.js';
import { toJsonSchema } from '../../../domain/tool-schema.js';
import { decide, describeAgents, oneOf, paragraphs, taskWithEarlier } from '../director.js';
import { type Bounds, type Plan, type Task, draftsShape, tasksIn } from './tree.js';
import { ROLES, describeClaims, describePlan, describeTask } from './wording.js';

const MAX_QUESTIONS = 3;
const MAX_PROPOSALS = 3;

export const PlannerOptions = z.strictObject({
  /** With `false`, every task is planned. That is the default if a person must approve the plan. */
  dispatch: z.boolean().optional(),
  max_depth: z.int().min(1).max(5).default(3),
  max_width: z.int().min(1).max(20).default(5),
  /** How many more attempts a task gets after its first. */
  max_alternatives: z.int().min(0).max(10).default(1),
  /** How many actors the whole run may start. This bounds the search. */
  max_actors: z.int().min(1).max(1000).default(40),
  reflect: z.boolean().default(true),
  /** What a person must approve: nothing, the first plan, or that and each change to it. */
  approve: z.enum(['never', 'plan', 'changes']).default('never'),
  approvers: z.array(Name).min(1).optional(),
  ask_for_help: z.boolean().default(true),
});
export type PlannerOptions = z.infer<typeof PlannerOptions>;

export interface Proposal<T> {
  key: string;
  shape: z.ZodType<T>;
  instructions: string;
  task: string;
  /** Checks what `shape` cannot express. */
  faultOf?: (value: T) => string | undefined;
  /** What a person is asked, if one must approve this value. */
  questionOf: (value: T) => string | false;
}

/** The model proposes, and tries again if the plan's bounds or a person refuse it. Returns the last refusal if it never gets through. */
export async function propose<T>(
  director: Director<PlannerOptions>,
  proposal: Proposal<T>,
): Promise<{ value: T } | { refusal: string }> {
  const { shape, instructions, faultOf } = proposal;
  const refusals: string[] = [];
  while (refusals.length < MAX_PROPOSALS) {
    const key = `${proposal.key}/${refusals.length + 1}`;
    const task = paragraphs(proposal.task, ...refusals);
    const value = await decide(director, key, shape, { instructions, task });
    const fault = faultOf?.(value);
    const verdict = fault ? { refusal: fault } : await review(director, proposal, key, value);
    if ('value' in verdict) return verdict;
    refusals.push(`You proposed ${JSON.stringify(value)}\nThat was refused: ${verdict.refusal}`);
  }
  return { refusal: refusals.at(-1) ?? '' };
}

/** A person's edit is held to the same bounds as the model's, and comes back to them if it breaks one. */
async function review<T>(
  director: Director<PlannerOptions>,
  { shape, faultOf, questionOf }: Proposal<T>,
  key: string,
  proposed: T,
): Promise<{ value: T } | { refusal: string }> {
  const asked = questionOf(proposed);
  if (!asked) return { value: proposed };
  let gate = { question: asked, value: proposed as unknown };
  for (let round = 1; ; round++) {
    const { ok, output, text } = await director.confirm(`${key}/approve/${round}`, {
      ...gate,
      approvers: director.options.approvers,
      mayFail: true,
    });
    if (!ok) return { refusal: text };
    const edited = check(shape, output ?? gate.value);
    const fault = edited.ok ? faultOf?.(edited.value) : describeFields(edited.errors).join('; ');
    if (edited.ok && !fault) return { value: edited.value };
    gate = { question: `The edit cannot be used (${fault}). ${asked}`, value: output };
  }
}

const Judgement = z.object({ met: z.boolean(), reason: z.string() });

/** The agent itself is an actor too, unless it has only delegates to work with. */
export function actorsOf({ self, delegates, tools }: Director): Delegate[] {
  const others = delegates.filter(({ name }) => name !== self.name);
  const own = tools.filter((name) => name !== 'delegate');
  if (own.length === 0 && others.length > 0) return others;
  return [
    { ...self, description: `${self.description} Its tools: ${own.join(', ') || 'none'}.`.trim() },
    ...others,
  ];
}

export function startActor(director: Director, key: string, agent: string, work: Work): Promise<CallOutcome> {
  return agent === director.self.name ? director.act(key, work) : director.delegate(key, agent, work);
}

/** Works a plan depth first. Each method that returns text returns why something failed. */
export class Search {
  #actors = 0;
  /** The latest step that may have changed the files. */
  #changedAt = 0;

  constructor(
    private readonly director: Director<PlannerOptions>,
    private readonly plan: Plan,
    private readonly bounds: Bounds,
  ) {}

  async work(task: Task): Promise<string | undefined> {
    const snapshot = this.#changedAt;
    for (let attempt = 1; ; attempt++) {
      const key = `${task.id}/${attempt}`;
      this.#mark(task, 'running');
      const isLeaf = !task.subtasks.some(({ status }) => status === 'pending');
      const failure =
        (await (isLeaf ? this.#act(task, key) : this.#workSubtasks(task))) ?? (await this.#verify(task, key));
      if (failure === undefined) return this.#mark(task, 'done');

      const mayRetry = attempt <= this.director.options.max_alternatives && !this.#isSpent;
      if (!mayRetry || !(await this.#tryAnotherWay(task, key, failure, snapshot))) {
        this.#mark(task, 'failed');
        return `${task.id} (${task.goal}): ${failure}`;
      }
    }
  }

  get #isSpent(): boolean {
    return this.#actors >= this.director.options.max_actors;
  }

  async #workSubtasks(task: Task): Promise<string | undefined> {
    // Looked up each time, as a reflection may have changed them.
    for (let next; (next = task.subtasks.find(({ status }) => status === 'pending'));) {
      const failure = await this.work(next);
      if (failure !== undefined) return failure;
      if (this.director.options.reflect && next.subtasks.length === 0) await this.#reflect(next);
    }
    return undefined;
  }

  async #act(task: Task, key: string): Promise<string | undefined> {
    const { director } = this;
    const agent = (task.agent = task.agent ?? (await this.#assign(task, key)));
    this.#mark(task, 'running');
    const answers: string[] = [];
    for (;;) {
      if (this.#isSpent) return `all ${this.#actors} actors that max_actors allows have been used`;
      this.#actors += 1;
      const mayAsk = director.options.ask_for_help && answers.length < MAX_QUESTIONS;
      const shape = z.object({
        outcome: z.enum(mayAsk ? ['done', 'failed', 'needs_help'] : ['done', 'failed']),
        report: z
          .string()
          .describe(
            `What you did and found, with all that later tasks need${mayAsk ? '; or your question for a person' : ''}`,
          ),
      });
      const outcome = await startActor(director, `${key}/act/${answers.length + 1}`, agent, {
        task: this.#brief(`Do this task, and no other.\n${describeTask(task)}`, ...answers),
        outputSchema: toJsonSchema(shape),
        mayFail: true,
      });
      task.steps.push(outcome.step);
      if (outcome.changed.length > 0) this.#changedAt = outcome.step;
      const said = shape.safeParse(outcome.output).data;
      if (!said) return outcome.text;
      task.report = said.report;
      if (said.outcome !== 'needs_help') return said.outcome === 'done' ? undefined : said.report;

      const answer = await director.ask(`${key}/help/${answers.length + 1}`, said.report, { mayFail: true });
      answers.push(`An earlier actor on this task asked: ${said.report}\nThe answer: ${answer.text}`);
    }
  }

  async #assign(task: Task, key: string): Promise<string> {
    const actors = actorsOf(this.director);
    if (actors.length === 1) return actors[0]?.name ?? '';
    const work = {
      instructions: `${ROLES.assigner}\n${describeAgents(actors)}`,
      task: paragraphs(taskWithEarlier(this.director), describeTask(task)),
    };
    return (await decide(this.director, `${key}/assign`, z.object({ agent: oneOf(actors) }), work)).agent;
  }

  async #verify(task: Task, key: string): Promise<string | undefined> {
    const { director } = this;
    const checked =
      task.check &&
      (await director.tool(`${key}/check`, 'shell', { command: task.check }, { mayFail: true }));
    // A denied command proves nothing either way, so the judge decides.
    if (checked && !checked.isDenied) {
      this.#changedAt = checked.step;
      if (checked.ok) task.verified_by = 'command';
      return checked.ok ? undefined : `its check failed: ${checked.text}`;
    }
    const { output } = await director.act(`${key}/judge`, {
      instructions: ROLES.judge,
      readOnly: true,
      outputSchema: toJsonSchema(Judgement),
      task: paragraphs(
        taskWithEarlier(director),
        describeTask({ ...task, abandoned: [] }),
        describeClaims(task),
      ),
      evidenceOf: tasksIn(task).flatMap(({ steps }) => steps),
    });
    const { met, reason } = Judgement.parse(output);
    if (met) task.verified_by = 'judge';
    return met ? undefined : `its milestone is not met: ${reason}`;
  }

  async #reflect(done: Task): Promise<void> {
    const { director, plan, bounds } = this;
    const edit = z.object({
      op: z.enum(['split', 'add', 'drop']),
      id: z.string(),
      subtasks: draftsShape(bounds, bounds.max_depth).nullish(),
      before: z.string().nullish(),
    });
    const proposed = await propose(director, {
      key: `${done.id}/reflect`,
      shape: z.object({ edits: z.array(edit) }),
      instructions: `${ROLES.reflection} The plan may be ${bounds.max_depth} levels deep below t0, and a task may have ${bounds.max_width} subtasks.`,
      task: this.#brief(`Just done: ${done.id}.`),
      faultOf: ({ edits }) => plan.faultOf(edits),
      questionOf: ({ edits }) =>
        director.options.approve === 'changes' && edits.length > 0 && 'Change the plan so?',
    });
    if ('value' in proposed) plan.apply(proposed.value.edits);
    this.#publish();
  }

  async #tryAnotherWay(task: Task, key: string, failure: string, snapshot: number): Promise<boolean> {
    const { director, plan, bounds } = this;
    const levels = bounds.max_depth - plan.depthOf(task);
    const subtasks = levels > 0 ? draftsShape(bounds, levels) : draftsShape({ ...bounds, max_width: 0 }, 1);
    const shape = z.object({ approach: z.string().nullable(), subtasks: subtasks.nullish() });
    const proposed = await propose(director, {
      key: `${key}/alternative`,
      shape,
      instructions: ROLES.alternative,
      task: this.#brief(describeTask(task), `This attempt failed: ${failure}`),
      questionOf: ({ approach }) =>
        director.options.approve === 'changes' &&
        approach !== null &&
        `${task.id} has failed. Try this in its place?`,
    });
    if (!('value' in proposed) || proposed.value.approach === null) return false;

    if (this.#changedAt > snapshot) {
      const restored = await director.restoreFiles(`${key}/restore`, snapshot, { mayFail: true });
      if (restored.ok) this.#changedAt = restored.step;
    }
    plan.retry(task, failure, proposed.value.approach, proposed.value.subtasks);
    return true;
  }

  #brief(...particulars: string[]): string {
    return paragraphs(
      `The whole task:\n${taskWithEarlier(this.director)}`,
      describePlan(this.plan.root),
      ...particulars,
    );
  }

  #mark(task: Task, status: Task['status']): undefined {
    task.status = status;
    this.#publish();
  }

  #publish(): void {
    this.director.publish({ route: 'complex', agent: null, tree: this.plan.root });
  }
}
