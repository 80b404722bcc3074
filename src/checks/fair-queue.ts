import { type PiscinaTask, type TaskQueue, queueOptionsSymbol } from 'piscina';

type Task = Parameters<TaskQueue['push']>[0];

/** Takes one task from each tenant in turn, so that one tenant's backlog delays another by a single task. */
export class FairQueue implements TaskQueue {
  size = 0;
  /** In the order of their turns. */
  #byTenant = new Map<string, Task[]>();

  push(task: Task): void {
    const tenant = tenantOf(task);
    if (!this.#byTenant.get(tenant)?.push(task)) this.#byTenant.set(tenant, [task]);
    this.size += 1;
  }

  /** The pool gives a task back if its thread is busy. The tenant has then not had its turn. */
  unshift(task: Task): void {
    const tenant = tenantOf(task);
    const tasks = [task, ...(this.#byTenant.get(tenant) ?? [])];
    this.#byTenant.delete(tenant);
    this.#byTenant = new Map([[tenant, tasks], ...this.#byTenant]);
    this.size += 1;
  }

  shift(): Task | null {
    for (const [tenant, tasks] of this.#byTenant) {
      const task = tasks.shift();
      this.#byTenant.delete(tenant);
      if (tasks.length > 0) this.#byTenant.set(tenant, tasks);
      if (!task) continue;
      this.size -= 1;
      return task;
    }
    return null;
  }

  remove(task: Task): void {
    const tasks = this.#byTenant.get(tenantOf(task)) ?? [];
    if (tasks.includes(task)) this.size -= tasks.splice(tasks.indexOf(task), 1).length;
  }
}

function tenantOf(task: Task): string {
  return ((task as PiscinaTask)[queueOptionsSymbol] as { tenant: string }).tenant;
}
