import { type ModelRequest, type Outside, type Reply, answer } from './outside.js';
import { json, systemOf } from './trees.js';

type Roles = Record<string, (request: ModelRequest) => Reply | Promise<Reply>>;

const CUES = {
  dispatch: 'A task is "simple"',
  assign: 'Pick the agent',
  plan: 'Break the task',
  reflect: 'has just been done',
  alternative: 'An attempt at a task has failed',
  judge: 'You are the judge',
  summary: 'has been carried out',
};

export const done = json({ outcome: 'done', report: 'did it' });
export const leaf = (goal: string, more = {}) => ({ goal, milestone: `${goal} is done`, ...more });
export const goalOf = ({ userTexts }: ModelRequest) => /Task t\d+: (.*)/.exec(userTexts[0]!)?.[1];

const USUAL: Roles = {
  dispatch: () => json({ kind: 'complex' }),
  reflect: () => json({ edits: [] }),
  judge: () => json({ met: true, reason: 'seen' }),
  alternative: () => json({ approach: null }),
  summary: () => answer('the summary'),
  act: () => done,
};

export const roleOf = (request: ModelRequest) =>
  Object.entries(CUES).find(([, cue]) => systemOf(request).includes(cue))?.[0] ?? 'act';

/** Makes scripted tasks whose model answers as whichever of the planner's roles it is asked to be. */
export const playRoles = (outside: Outside) => (roles: Roles) => {
  const task = outside.task((request) => ({ ...USUAL, ...roles })[roleOf(request)]!(request));
  return Object.assign(task, {
    as: (role: string) => task.requests.filter((request) => roleOf(request) === role),
  });
};
