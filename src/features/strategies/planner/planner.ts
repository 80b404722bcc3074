import { z } from 'zod';
import { type Director, defineStrategy } from '../../../domain/strategy.js';
import { cutMiddle } from '../../../domain/text.js';
import { decide, describeAgents, oneOf, paragraphs, taskWithEarlier } from '../director.js';
import { PlannerOptions, Search, actorsOf, propose, startActor } from './search.js';
import { type Bounds, Plan, draftShape } from './tree.js';
import { ROLES, describePlan } from './wording.js';

/** A dispatcher, a tree of subtasks, actors that work its leaves, and a check of each milestone. */
export const planner = defineStrategy({
  options: PlannerOptions,
  async run(director) {
    const { options, outputSchema } = director;
    const task = taskWithEarlier(director);
    const actor = (options.dispatch ?? options.approve === 'never') && (await dispatch(director, task));
    if (actor) {
      director.publish({ route: 'simple', agent: actor, tree: null });
      return (await startActor(director, 'act', actor, { task, outputSchema })).output;
    }

    const bounds = {
      ...options,
      agents: actorsOf(director).map(({ name }) => name),
      canRunCommands: director.tools.includes('shell'),
    };
    const plan = await makePlan(director, bounds);
    const failure = await new Search(director, plan, bounds).work(plan.root);
    if (failure !== undefined) director.fail('plan_failed', cutMiddle(failure, 4000));
    const summary = {
      instructions: ROLES.summary,
      task: paragraphs(task, describePlan(plan.root)),
      outputSchema,
    };
    return (await director.think('summary', summary)).output;
  },
});

/** The agent to send a simple task straight to. */
async function dispatch(director: Director<PlannerOptions>, task: string): Promise<string | undefined> {
  const actors = actorsOf(director);
  const shape = z.object({
    kind: z.enum(['simple', 'complex']),
    agent: oneOf(actors).nullish().describe('For a simple task: who should do it'),
  });
  const instructions = `${ROLES.dispatcher} The agents:\n${describeAgents(actors)}`;
  const { kind, agent } = await decide(director, 'dispatch', shape, { instructions, task });
  return kind === 'simple' ? (agent ?? actors[0]?.name) : undefined;
}

async function makePlan(director: Director<PlannerOptions>, bounds: Bounds): Promise<Plan> {
  const proposed = await propose(director, {
    key: 'plan',
    shape: draftShape(bounds, bounds.max_depth),
    instructions: `${ROLES.planner} The agents:\n${describeAgents(actorsOf(director))}`,
    task: taskWithEarlier(director),
    questionOf: () => director.options.approve !== 'never' && 'Carry out this plan?',
  });
  return 'value' in proposed
    ? new Plan(proposed.value, bounds)
    : director.fail('plan_rejected', proposed.refusal);
}
