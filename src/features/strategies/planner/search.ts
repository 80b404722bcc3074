import { z } from 'zod';
import type { Delegate } from '../../../domain/definition.js';
import type { CallOutcome, Director, Work } from '../../../domain/strategy.js';
import { cutMiddle } from '../../../domain/text.js';
import { toJsonSchema } from '../../../domain/tool-schema.js';
import { decide, describeAgents, oneOf, paragraphs, taskWithEarlier } from '../director.js';
import { type Remedy, editsForm, remedyForm } from './answers.js';
import { couldNotRun } from './cannot-run.js';
import { type CheckChange, describeCheckChange } from './check-changes.js';
import type { PlannerDirector } from './options.js';
import { propose, review } from './proposals.js';
import { type Bounds, type Draft, type Plan, type Task, tasksIn } from './tree.js';
import {
  MAX_REPORT_CHARS,
  ROLES,
  describeAssignment,
  describeBounds,
  describeClaims,
  describePassedChecks,
  describePlan,
  describeTask,
  titleOf,
} from './wording.js';

const MAX_QUESTIONS = 3;
/** For each task. These are not attempts, as no work is done again. */
const MAX_CHECK_CHANGES = 2;

const Judgement = z.object({ met: z.boolean(), reason: z.string() });

/** Why an attempt at a task did not succeed. */
interface Failure {
  kind: 'actor' | 'subtask' | 'check' | 'check_cannot_run' | 'judge';
  text: string;
}

/** A failure that stands, with the approach to try next if there is one. */
interface Setback {
  failure: Failure;
  remedy?: Remedy;
}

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

/** Works a plan depth first. */
export class Search {
  #actors = 0;
  /** The latest step that may have changed the files. */
  #changedAt = 0;

  constructor(
    private readonly director: PlannerDirector,
    private readonly plan: Plan,
    private readonly bounds: Bounds,
  ) {}

  /** Returns why the task failed, if it did. */
  async work(task: Task): Promise<string | undefined> {
    const snapshot = this.#changedAt;
    for (let attempt = 1; ; attempt++) {
      const key = `${task.id}/${attempt}`;
      this.#mark(task, 'running');
      const isLeaf = !task.subtasks.some(({ status }) => status === 'pending');
      const first =
        (await (isLeaf ? this.#act(task, key) : this.#workSubtasks(task))) ?? (await this.#verify(task, key));
      const mayRetry = attempt <= this.director.options.max_alternatives && !this.#isSpent;
      const setback = first && (await this.#recover(task, key, first, mayRetry));
      if (!setback) return this.#mark(task, 'done');

      const { failure, remedy } = setback;
      if (typeof remedy?.approach !== 'string') {
        this.#mark(task, 'failed');
        return `${task.id} (${task.goal}): ${failure.text}`;
      }
      await this.#restoreFiles(key, snapshot);
      this.plan.retry(task, failure.text, remedy.approach, remedy.subtasks);
    }
  }

  get #isSpent(): boolean {
    return this.#actors >= this.director.options.max_actors;
  }

  async #workSubtasks(task: Task): Promise<Failure | undefined> {
    // Looked up each time, as a reflection may have changed them.
    for (let next; (next = task.subtasks.find(({ status }) => status === 'pending'));) {
      const text = await this.work(next);
      if (text !== undefined) return { kind: 'subtask', text };
      if (next.subtasks.length === 0) await this.#reflect(next);
    }
    return undefined;
  }

  async #act(task: Task, key: string): Promise<Failure | undefined> {
    const { director } = this;
    const agent = (task.agent = task.agent ?? (await this.#assign(task, key)));
    this.#mark(task, 'running');
    const answers: string[] = [];
    for (;;) {
      if (this.#isSpent)
        return { kind: 'actor', text: `all ${this.#actors} actors that max_actors allows have been used` };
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
        title: titleOf('Actor', task),
        task: this.#brief('actor', describeAssignment(this.plan.pathTo(task.id)), ...answers),
        outputSchema: toJsonSchema(shape),
        mayFail: true,
      });
      task.steps.push(outcome.step);
      if (outcome.changed.length > 0) this.#changedAt = outcome.step;
      const said = shape.safeParse(outcome.output).data;
      if (!said) return { kind: 'actor', text: outcome.text };
      task.report = said.report;
      if (said.outcome === 'done') return undefined;
      if (said.outcome === 'failed') return { kind: 'actor', text: said.report };

      const answer = await director.ask(`${key}/help/${answers.length + 1}`, said.report, { mayFail: true });
      answers.push(`An earlier actor on this task asked: ${said.report}\nThe answer: ${answer.text}`);
    }
  }

  async #assign(task: Task, key: string): Promise<string> {
    const actors = actorsOf(this.director);
    if (actors.length === 1) return actors[0]?.name ?? '';
    const work = {
      title: titleOf('Dispatcher', task),
      instructions: `${ROLES.assigner}\n${describeAgents(actors)}`,
      task: paragraphs(this.#wholeTask, describeTask(task)),
    };
    return (await decide(this.director, `${key}/assign`, z.object({ agent: oneOf(actors) }), work)).agent;
  }

  async #verify(task: Task, key: string): Promise<Failure | undefined> {
    const { director } = this;
    if (!task.check) return this.#judge(task, key);
    const checked = await director.tool(`${key}/check`, 'shell', { command: task.check }, { mayFail: true });
    // A denied command proves nothing either way, so the judge decides.
    if (checked.isDenied) return this.#judge(task, key, 'Its check was denied, so it has not been run.');
    this.#changedAt = checked.step;
    if (!checked.ok) {
      const output = cutMiddle(checked.text, MAX_REPORT_CHARS);
      return !director.isFromFirstRelease && couldNotRun(checked.text)
        ? { kind: 'check_cannot_run', text: `its check could not run: ${output}` }
        : { kind: 'check', text: `its check failed: ${output}` };
    }

    // Whoever writes a check after seeing the work can make it pass, so such a check does not have the last word.
    const change = task.check_changes.find(({ undone }) => !undone);
    if (change) {
      const earlier = `The first check was: ${change.from}\nIt was changed after this: ${change.failure}`;
      return this.#judge(task, key, `${ROLES.changedCheck}\n${earlier}`);
    }
    task.verified_by = 'command';
    return undefined;
  }

  async #judge(task: Task, key: string, aboutCheck?: string): Promise<Failure | undefined> {
    const { output } = await this.director.act(`${key}/judge`, {
      title: titleOf('Judge', task),
      instructions: ROLES.judge,
      readOnly: true,
      outputSchema: toJsonSchema(Judgement),
      task: paragraphs(
        this.#wholeTask,
        describeTask({ ...task, abandoned: [], approach: null }),
        aboutCheck,
        describePassedChecks(task),
        describeClaims(task),
      ),
      evidenceOf: tasksIn(task).flatMap(({ steps }) => steps),
    });
    const { met, reason } = Judgement.parse(output);
    if (!met) return { kind: 'judge', text: `its milestone is not met: ${reason}` };
    task.verified_by = 'judge';
    return undefined;
  }

  async #reflect(done: Task): Promise<void> {
    const { director, plan, bounds } = this;
    const isAnyPending = tasksIn(plan.root).some(({ status }) => status === 'pending');
    if (!director.options.reflect || !(isAnyPending || director.isFromFirstRelease)) return;
    const proposed = await propose(director, {
      ...editsForm(bounds),
      key: `${done.id}/reflect`,
      title: titleOf('Reflection', done),
      instructions: paragraphs(ROLES.reflection, describeBounds(bounds, bounds.max_depth, 't0')),
      task: this.#brief('planner', `Just done: ${done.id}.`),
      faultOf: ({ edits }) => plan.faultOf(edits),
      questionOf: ({ edits }) =>
        edits.length > 0 &&
        this.#needsApproval(edits.flatMap(({ subtasks }) => subtasks ?? [])) &&
        'Change the plan so?',
    });
    if ('value' in proposed) plan.apply(proposed.value.edits);
    this.#publish();
  }

  /**
   * Finds what to do about a failed attempt. If the check may be to blame, the work is first verified again as it
   * stands. Returns nothing if it then passes.
   */
  async #recover(
    task: Task,
    attemptKey: string,
    first: Failure,
    mayRetry: boolean,
  ): Promise<Setback | undefined> {
    let failure = first;
    // Each further round follows a change of the check, of which there are few, or the judge's verdict.
    for (let round = 1; ; round++) {
      const key = round === 1 ? attemptKey : `${attemptKey}/round-${round}`;
      const remedy = await this.#findRemedy(task, key, failure, mayRetry);
      if (!remedy) return { failure };
      const isNewCheck = changesCheck(task, remedy);
      if (!isNewCheck && failure.kind !== 'check_cannot_run') return { failure, remedy };

      const next = await (isNewCheck
        ? this.#tryNewCheck(task, `${key}/recheck`, failure, remedy)
        : this.#judgeWithoutCheck(task, `${key}/recheck`, failure));
      if (!next) return undefined;
      if (remedy.approach && next.kind !== 'check_cannot_run') return { failure: next, remedy };
      failure = next;
    }
  }

  /** Returns nothing if there is no choice left to make, or if every proposal is refused. */
  async #findRemedy(
    task: Task,
    key: string,
    failure: Failure,
    mayRetry: boolean,
  ): Promise<Remedy | undefined> {
    const { director, plan, bounds } = this;
    const cannotRun = failure.kind === 'check_cannot_run';
    const mayChangeCheck =
      task.check !== null &&
      task.check_changes.length < MAX_CHECK_CHANGES &&
      !director.isFromFirstRelease &&
      // An actor may give up because the check that it was shown cannot pass.
      (cannotRun || failure.kind === 'check' || (failure.kind === 'actor' && mayRetry));
    if (!mayRetry && !mayChangeCheck && !cannotRun) return undefined;

    const levels = bounds.max_depth - plan.depthOf(task);
    const terms = {
      // A person who is asked to do without the check may write one, though the model has had its tries.
      ...remedyForm(bounds, { levels, mayRetry, mayChangeCheck: mayChangeCheck || cannotRun }),
      questionOf: (remedy: Remedy) => this.#questionAbout(task, failure, remedy),
    };
    const verdict =
      cannotRun && !mayChangeCheck
        ? await review(director, terms, `${key}/without-check`, {})
        : await propose(director, {
            ...terms,
            key: `${key}/alternative`,
            title: titleOf('Replanning', task),
            instructions: paragraphs(
              `${ROLES.alternative} ${mayRetry ? ROLES.approach : ROLES.noApproach}`,
              mayChangeCheck && ROLES.newCheck,
              cannotRun && ROLES.cannotRun,
              mayRetry && levels > 0 && describeBounds(bounds, levels, task.id),
            ),
            task: this.#brief(
              'planner',
              describeTask(task),
              `This attempt did not succeed: ${cutMiddle(failure.text, 2 * MAX_REPORT_CHARS)}`,
            ),
            mayLook: true,
          });
    return 'value' in verdict ? verdict.value : undefined;
  }

  /** The checks are part of the plan that a person approved, so none is changed or passed over without them. */
  #questionAbout(task: Task, failure: Failure, remedy: Remedy): string | false {
    if (this.director.options.approve === 'never') return false;
    const situation = `${task.id} is done when: ${task.milestone}\nIt is checked with: ${task.check}\nBut ${failure.text}`;
    if (changesCheck(task, remedy)) return `Replace the check of ${task.id}?\n${situation}`;
    if (failure.kind === 'check_cannot_run')
      return `Have a judge decide in place of the check of ${task.id}?\n${situation}`;
    const hasApproach = typeof remedy.approach === 'string';
    return (
      hasApproach &&
      this.#needsApproval(remedy.subtasks ?? []) &&
      `${task.id} has failed. Try this in its place?`
    );
  }

  /** `approve: plan` covers a change that adds a check, or a refused check could come back on a new task. */
  #needsApproval(added: Draft[]): boolean {
    const { options, isFromFirstRelease } = this.director;
    if (options.approve !== 'plan') return options.approve === 'changes';
    return !isFromFirstRelease && this.plan.lacksCheckIn(added);
  }

  async #tryNewCheck(
    task: Task,
    key: string,
    failure: Failure,
    remedy: Remedy,
  ): Promise<Failure | undefined> {
    const change = this.#changeCheck(task, failure, remedy);
    const next = await this.#verify(task, key);
    // The new check has let wrong work through. The earlier one did not, if it ran.
    if (next?.kind === 'judge' && !change.could_not_run) {
      change.undone = true;
      change.description = describeCheckChange(task.id, change);
      task.check = change.from;
      this.#publish();
    }
    return next;
  }

  /** If the judge finds the work wrong, the check is kept: it may run once the work is right. */
  async #judgeWithoutCheck(task: Task, key: string, failure: Failure): Promise<Failure | undefined> {
    const next = await this.#judge(task, key, `You decide in place of a command, as ${failure.text}`);
    if (!next) this.#changeCheck(task, failure, {});
    return next;
  }

  #changeCheck(task: Task, failure: Failure, { check = null, reason = null }: Remedy): CheckChange {
    const facts = {
      from: task.check ?? '',
      to: check,
      failure:
        failure.kind === 'actor'
          ? `its actor gave up: ${cutMiddle(failure.text, MAX_REPORT_CHARS)}`
          : failure.text,
      could_not_run: failure.kind === 'check_cannot_run',
      reason,
      undone: false,
    };
    const change = { ...facts, description: describeCheckChange(task.id, facts) };
    task.check_changes.push(change);
    task.check = check;
    this.#publish();
    return change;
  }

  async #restoreFiles(key: string, snapshot: number): Promise<void> {
    if (this.#changedAt <= snapshot) return;
    const restored = await this.director.restoreFiles(`${key}/restore`, snapshot, { mayFail: true });
    if (restored.ok) this.#changedAt = restored.step;
  }

  get #wholeTask(): string {
    return `The whole task:\n${taskWithEarlier(this.director)}`;
  }

  #brief(reader: 'actor' | 'planner', ...particulars: string[]): string {
    const { root } = this.plan;
    // A plan of one task would only repeat the particulars.
    const saysMore = root.subtasks.length > 0 || root.report !== null;
    const plan = saysMore && describePlan(root, { withChecks: reader === 'planner' });
    return paragraphs(this.#wholeTask, plan, ...particulars);
  }

  #mark(task: Task, status: Task['status']): undefined {
    task.status = status;
    this.#publish();
  }

  #publish(): void {
    this.director.publish({ route: 'complex', agent: null, tree: this.plan.root });
  }
}

function changesCheck(task: Task, { check }: Remedy): boolean {
  return typeof check === 'string' && check.trim() !== task.check?.trim();
}
