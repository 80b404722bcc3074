// A planner's tree as lines of text. A strategy of the user's own may publish anything, which gives no lines.
import { z } from 'zod';
import { oneLine, visible } from '../../sdk/client/format.js';

const Task = z.object({
  id: z.string(),
  goal: z.string(),
  status: z.string(),
  check_changes: z.array(z.object({ description: z.string() })).default([]),
  get subtasks() {
    return z.array(Task);
  },
});
type Task = z.infer<typeof Task>;

interface Placed {
  task: Task;
  indent: string;
}

function tasksOf(plan: unknown): Placed[] {
  const place = (task: Task, indent: string): Placed[] => [
    { task, indent },
    ...task.subtasks.flatMap((subtask) => place(subtask, `${indent}  `)),
  ];
  const tree = z.object({ tree: Task }).safeParse(plan).data?.tree;
  return tree ? place(tree, '') : [];
}

const changesOf = ({ check_changes }: Task) => check_changes.map(({ description }) => description);

export function checkChangesIn(plan: unknown): string[] {
  return tasksOf(plan).flatMap(({ task }) => changesOf(task));
}

export function outlineOf(plan: unknown): string[] {
  return tasksOf(plan).flatMap(({ task, indent }) => [
    `${indent}${task.id} [${task.status}] ${oneLine(task.goal, 100)}`,
    ...changesOf(task).map((change) => `${indent}  ${visible(change)}`),
  ]);
}
