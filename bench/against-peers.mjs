// The contenders take turns within each repeat, so that a change in the machine's load falls on all alike.
import { setTimeout as sleep } from 'node:timers/promises';
import { CONTENDERS, startContenders } from './support/contenders.mjs';
import { quantile } from './support/service.mjs';
import { RealisticTask, Task } from './support/workload.mjs';

const [SHORT, LONG, AT_ONCE, TURNS_EACH] = [20, 200, 50, 10];
const [REALISTIC_RUNS, REALISTIC_TURNS] = [5, 6];
const middle = (values) => quantile(values, 0.5);

async function timed(work) {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

export const TRIALS = {
  async short({ run }, record) {
    for (let n = 0; n < 3; n++) record('turnMs', (await timed(() => run(new Task(SHORT)))) / SHORT);
  },
  async crowd({ run }, record) {
    const ms = await timed(() =>
      Promise.all(Array.from({ length: AT_ONCE }, () => run(new Task(TURNS_EACH)))),
    );
    record('turnsPerSecond', (AT_ONCE * TURNS_EACH * 1000) / ms);
  },
  async realistic({ run, cpuSeconds }, record) {
    const before = await cpuSeconds();
    const runOne = async (_, index) => {
      // Real runs are not in step with each other.
      await sleep((index * 2200) / REALISTIC_RUNS);
      const task = new RealisticTask(REALISTIC_TURNS);
      const addedMs = (await timed(() => run(task))) - task.ownMs;
      record('addedMs', addedMs / REALISTIC_TURNS);
      record('addedPercent', (100 * addedMs) / task.ownMs);
    };
    await Promise.all(Array.from({ length: REALISTIC_RUNS }, runOne));
    record('cpuMs', (1000 * ((await cpuSeconds()) - before)) / (REALISTIC_RUNS * REALISTIC_TURNS));
  },
  async long({ run, storedBytes }, record) {
    const [task, before] = [new Task(LONG), await storedBytes()];
    await run(task);
    record('lateTurnMs', middle(task.turnMs.slice(-10)));
    record('storedMb', ((await storedBytes()) - before) / 1e6);
  },
};

const COLUMNS = {
  turnMs: `ms a turn, ${SHORT} turns`,
  turnsPerSecond: `turns/s, ${AT_ONCE} runs`,
  lateTurnMs: `ms at turn ${LONG}`,
  storedMb: `MB stored, ${LONG} turns`,
  addedMs: 'realistic: ms added to a turn',
  addedPercent: 'realistic: % added',
  cpuMs: 'realistic: ms of CPU a turn',
};

/** The measure, the two contenders, and the bound on the first's figure over the second's. */
const TARGETS = [
  ['turnMs', 'perdure', 'usual', { atMost: 1 / 4 }],
  ['turnMs', 'perdure', 'bare', { atMost: 1.25 }],
  ['turnMs', 'perdure', 'langgraph'],
  ['turnMs', 'perdure-pg', 'perdure', { atMost: 1.15 }],
  ['turnsPerSecond', 'perdure', 'usual', { atLeast: 2 }],
  ['turnsPerSecond', 'perdure', 'bare', { atLeast: 1.15 }],
  ['turnsPerSecond', 'perdure', 'earlier', { atLeast: 1.2 }],
  ['turnsPerSecond', 'perdure-pg', 'earlier-pg'],
  ['turnsPerSecond', 'perdure', 'langgraph'],
  ['lateTurnMs', 'perdure', 'langgraph', { atMost: 1 }],
  ['storedMb', 'perdure', 'langgraph', { atMost: 1 / 30 }],
];

export async function againstPeers({
  report,
  repeats,
  only: named,
  trials = Object.keys(TRIALS),
  ...options
}) {
  const only =
    named ?? Object.keys(CONTENDERS).filter((name) => options.against || !CONTENDERS[name].isOtherBuild);
  const contenders = await startContenders(only, options);
  const samples = Object.fromEntries(only.map((name) => [name, {}]));
  // 1,000 turns, since a service is long-lived and V8 takes about that long to compile what is hot.
  for (const contender of contenders)
    await Promise.all(Array.from({ length: AT_ONCE }, () => contender.run(new Task(SHORT))));
  for (const trial of trials)
    for (let repeat = 1; repeat <= repeats; repeat++)
      for (const contender of contenders) {
        console.error(`${trial} ${repeat}/${repeats}: ${contender.title}`);
        await TRIALS[trial](contender, (measure, value) =>
          (samples[contender.name][measure] ??= []).push(value),
        );
      }

  const round = (value) => Number(value.toPrecision(value < 10 ? 2 : 3));
  const cell = (values) =>
    `${round(middle(values))} (${round(Math.min(...values))}–${round(Math.max(...values))})`;
  const measures = Object.keys(COLUMNS).filter((measure) => samples[only[0]][measure]);
  const printRow = (...cells) => console.log(`| ${cells.join(' | ')} |`);
  printRow('', ...measures.map((measure) => COLUMNS[measure]));
  printRow('---', ...measures.map(() => '---'));
  for (const { name, title } of contenders)
    printRow(title, ...measures.map((measure) => cell(samples[name][measure])));
  for (const [measure, own, peer, bound] of TARGETS)
    if (samples[own]?.[measure] && samples[peer])
      report(
        `${COLUMNS[measure]}: ${CONTENDERS[own].title} over ${CONTENDERS[peer].title}`,
        middle(samples[own][measure]) / middle(samples[peer][measure]),
        bound,
      );
  for (const own of ['perdure', 'perdure-pg'].filter((name) => samples[name]?.addedPercent))
    report(`${COLUMNS.addedPercent}: ${CONTENDERS[own].title}`, middle(samples[own].addedPercent), {
      atMost: 3,
    });
}
