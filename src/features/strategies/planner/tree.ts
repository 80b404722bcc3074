import type { CheckChange } from './check-changes.js';

export interface Draft {
  goal: string;
  milestone: string;
  check?: string | null;
  agent?: string | null;
  subtasks?: Draft[] | null;
}

export interface Task {
  /** It never changes, and is never given to another task. */
  id: string;
  goal: string;
  milestone: string;
  /** A command that succeeds only if the milestone is met. */
  check: string | null;
  check_changes: CheckChange[];
  agent: string | null;
  status: 'pending' | 'running' | 'done' | 'failed' | 'dropped' | 'cancelled';
  /** How the latest attempt should differ from those before it. */
  approach: string | null;
  report: string | null;
  verified_by: 'command' | 'judge' | null;
  /** The steps of the run that started its actors. */
  steps: number[];
  subtasks: Task[];
  /** Earlier attempts, whose changes to the files were undone. */
  abandoned: { approach: string | null; report: string | null; failure: string; subtasks: Task[] }[];
}

export interface Edit {
  op: 'split' | 'add' | 'drop';
  id: string;
  subtasks?: Draft[] | null;
  before?: string | null;
}

export interface Bounds {
  max_depth: number;
  max_width: number;
  /** The names that `agent` may have. */
  agents: string[];
  canRunCommands: boolean;
}

const isLive = ({ status }: Task) => status !== 'dropped';

/** The tree of subtasks. The root is the task itself, at depth 0. */
export class Plan {
  readonly root: Task;
  #made = 0;

  constructor(
    draft: Draft,
    private readonly bounds: Bounds,
  ) {
    this.root = this.#grow(draft);
  }

  depthOf(task: Task): number {
    return this.pathTo(task.id).length - 1;
  }

  /** The tasks from the root down to this one, or none if there is no such task. */
  pathTo(id: string, from = this.root): Task[] {
    if (from.id === id) return [from];
    const below = from.subtasks.map((task) => this.pathTo(id, task)).find((path) => path.length > 0);
    return below ? [from, ...below] : [];
  }

  /** Whether these tasks, or any below them, have a check that the plan does not have for the same milestone. */
  lacksCheckIn(drafts: Draft[]): boolean {
    const known = tasksIn(this.root);
    return drafts.some(
      ({ check, milestone, subtasks }) =>
        (check && !known.some((task) => task.check === check && task.milestone === milestone)) ||
        this.lacksCheckIn(subtasks ?? []),
    );
  }

  /** Why these edits cannot be made, if they cannot. It changes nothing. */
  faultOf(edits: Edit[]): string | undefined {
    const trial = new Plan(this.root, this.bounds);
    Object.assign(trial.root, structuredClone(this.root));
    trial.#made = this.#made;
    return trial.#applyEach(edits);
  }

  /** Applies all of the edits, or throws and applies none. */
  apply(edits: Edit[]): void {
    const fault = this.faultOf(edits) ?? this.#applyEach(edits);
    if (fault) throw new Error(fault);
  }

  /** Sets a failed attempt aside, for another way to the same milestone. */
  retry(task: Task, failure: string, approach: string, drafts?: Draft[] | null): void {
    task.abandoned.push({ approach: task.approach, report: task.report, failure, subtasks: task.subtasks });
    const subtasks = (drafts ?? []).map((draft) => this.#grow(draft));
    Object.assign(task, { approach, report: null, steps: [], subtasks });
  }

  #applyEach(edits: Edit[]): string | undefined {
    for (const edit of edits) {
      const fault = this.#applyOne(edit);
      if (fault) return `${edit.op} ${edit.id}: ${fault}`;
    }
    return undefined;
  }

  #applyOne({ op, id, subtasks, before }: Edit): string | undefined {
    const path = this.pathTo(id);
    const task = path.at(-1);
    if (!task) return 'there is no such task';
    const isOpenBranch = op === 'add' && task.status === 'running' && task.subtasks.length > 0;
    if (!path.every(isLive) || (task.status !== 'pending' && !isOpenBranch))
      return 'only what has not run can be changed';
    if (op === 'drop') {
      task.status = 'dropped';
      return undefined;
    }

    const drafts = subtasks ?? [];
    const { max_depth, max_width } = this.bounds;
    if (drafts.length === 0) return 'give its subtasks';
    if (op === 'split' && task.subtasks.some(isLive))
      return 'it has subtasks already; add to them, or drop some';
    if (task.subtasks.filter(isLive).length + drafts.length > max_width)
      return `a task may have ${max_width} subtasks`;
    if (path.length - 1 + heightOf(drafts) > max_depth) return `the plan may be ${max_depth} levels deep`;
    const at = before
      ? task.subtasks.findIndex((each) => each.id === before && each.status === 'pending')
      : task.subtasks.length;
    if (at < 0) return `"${before}" is not a subtask of it that has yet to run`;
    task.subtasks.splice(at, 0, ...drafts.map((draft) => this.#grow(draft)));
    return undefined;
  }

  #grow({ goal, milestone, check, agent, subtasks }: Draft): Task {
    return {
      id: `t${this.#made++}`,
      goal,
      milestone,
      check: check ?? null,
      check_changes: [],
      agent: agent ?? null,
      status: 'pending',
      approach: null,
      report: null,
      verified_by: null,
      steps: [],
      abandoned: [],
      subtasks: (subtasks ?? []).map((draft) => this.#grow(draft)),
    };
  }
}

function heightOf(drafts: Draft[]): number {
  return Math.max(0, ...drafts.map(({ subtasks }) => 1 + heightOf(subtasks ?? [])));
}

/** The task and all that stands below it. */
export function tasksIn(task: Task): Task[] {
  return [task, ...task.subtasks.filter(isLive).flatMap(tasksIn)];
}
