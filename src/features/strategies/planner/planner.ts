import { z } from 'zod';
import { type Director, defineStrategy } from '../../../domain/strategy.js';
import { cutMiddle } from '../../../domain/text.js';
import { type Resumed, decide, describeAgents, oneOf, paragraphs, taskWithEarlier } from '../director.js';
import { planForm } from './answers.js';
import { type PlannerDirector, PlannerOptions } from './options.js';
import { propose } from './proposals.js';
import { Search, actorsOf, startActor } from './search.js';
import { type Bounds, Plan, tasksIn } from './tree.js';
import { ROLES, describeBounds, describePlan } from './wording.js';

/** A dispatcher, a tree of subtasks, actors that work its leaves, and a check of each milestone. */
export const planner = defineStrategy({
  options: PlannerOptions,
  async run(given) {
    const director = directorOf(given);
    const { options, outputSchema } = director;
    const task = taskWithEarlier(director);
    const actor = (options.dispatch ?? options.approve === 'never') && (await dispatch(director, task));
    if (actor) {
      director.publish({ route: 'simple', agent: actor, tree: null });
      const work = { title: `Actor: ${director.input}`, task, outputSchema };
      return (await startActor(director, 'act', actor, work)).output;
    }

    const bounds = {
      ...options,
      agents: actorsOf(director).map(({ name }) => name),
      canRunCommands: director.tools.includes('shell'),
    };
    const plan = await makePlan(director, bounds);
    const failure = await new Search(director, plan, bounds).work(plan.root);
    if (failure !== undefined) director.fail('plan_failed', cutMiddle(failure, 4000));
    for (const { undone, description } of tasksIn(plan.root).flatMap((each) => each.check_changes))
      if (!undone) director.warn('check_changed', description);
    const summary = {
      title: 'Summary',
      instructions: ROLES.summary,
      task: paragraphs(task, describePlan(plan.root)),
      outputSchema,
    };
    return (await director.think('summary', summary)).output;
  },
});

/** Version 0.1 gave its steps no titles, which is how a run that it began is known. */
function directorOf(director: Director<PlannerOptions> & Resumed): PlannerDirector {
  const { firstArguments } = director;
  if (!firstArguments || 'title' in firstArguments) return { ...director, isFromFirstRelease: false };
  return {
    ...director,
    isFromFirstRelease: true,
    // A replay may make the first step again, which must not lose that sign.
    think: (key, work) => director.think(key, { ...work, title: undefined }),
  };
}

/** The agent to send a simple task straight to. */
async function dispatch(director: Director<PlannerOptions>, task: string): Promise<string | undefined> {
  const actors = actorsOf(director);
  const kinds = z.object({ kind: z.enum(['simple', 'complex']) });
  const shape: z.ZodType<{ kind: string; agent?: string | null }> =
    actors.length > 1
      ? kinds.extend({ agent: oneOf(actors).nullish().describe('For a simple task: who should do it') })
      : kinds;
  const instructions = `${ROLES.dispatcher} The agents:\n${describeAgents(actors)}`;
  const work = { title: 'Dispatcher', instructions, task };
  const { kind, agent } = await decide(director, 'dispatch', shape, work);
  return kind === 'simple' ? (agent ?? actors[0]?.name) : undefined;
}

async function makePlan(director: PlannerDirector, bounds: Bounds): Promise<Plan> {
  const proposed = await propose(director, {
    ...planForm(bounds),
    key: 'plan',
    title: 'Planner',
    instructions: paragraphs(
      `${ROLES.planner} The agents:\n${describeAgents(actorsOf(director))}`,
      describeBounds(bounds, bounds.max_depth, 'the whole task'),
    ),
    task: taskWithEarlier(director),
    mayLook: true,
    questionOf: () => director.options.approve !== 'never' && 'Carry out this plan?',
  });
  return 'value' in proposed
    ? new Plan(proposed.value, bounds)
    : director.fail('plan_rejected', proposed.refusal);
}
