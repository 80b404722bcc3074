// A program gets no last word when its run fails or is cancelled, so what it last published may still show work under way.
import type { Task } from './planner/tree.js';

type Ending = 'failed' | 'cancelled';

interface Published {
  tree?: Task | null;
  steps?: Record<string, number | undefined>[];
  speaking?: string | null;
}

/** The plan of a built-in strategy, with all that was running marked by how the run ended. */
export function endedPlan(strategy: string, published: unknown, ending: Ending): unknown {
  const plan = published as Published;
  if (strategy === 'planner' && plan.tree) return { ...plan, tree: endedTask(plan.tree, ending) };
  if (strategy === 'coordinator') return { ...plan, speaking: null };
  if (strategy !== 'pipeline') return plan;
  const steps = plan.steps?.map((step) =>
    step.running ? { ...step, running: 0, [ending]: (step[ending] ?? 0) + step.running } : step,
  );
  return { ...plan, steps };
}

function endedTask(task: Task, ending: Ending): Task {
  return {
    ...task,
    status: task.status === 'running' ? ending : task.status,
    subtasks: task.subtasks.map((subtask) => endedTask(subtask, ending)),
  };
}
