// The contenders take turns within each repeat, so that a change in the machine's load falls on all alike.
import { CONTENDERS, startContenders } from './support/contenders.mjs';
import { quantile } from './support/service.mjs';
import { Task } from './support/workload.mjs';

const [SHORT, LONG, AT_ONCE, TURNS_EACH] = [20, 200, 50, 10];
const middle = (values) => quantile(values, 0.5);

async function timed(work) {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

const TRIALS = {
  async short({ run }, record) {
    for (let n = 0; n < 3; n++) record('turnMs', (await timed(() => run(new Task(SHORT)))) / SHORT);
  },
  async crowd({ run }, record) {
    const ms = await timed(() =>
      Promise.all(Array.from({ length: AT_ONCE }, () => run(new Task(TURNS_EACH)))),
    );
    record('turnsPerSecond', (AT_ONCE * TURNS_EACH * 1000) / ms);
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
};

/** The measure, the peer, and the bound on Perdure's figure over the peer's. */
const TARGETS = [
  ['turnMs', 'usual', { atMost: 1 / 4 }],
  ['turnMs', 'bare', { atMost: 1.25 }],
  ['turnMs', 'langgraph'],
  ['turnsPerSecond', 'usual', { atLeast: 2 }],
  ['turnsPerSecond', 'langgraph'],
  ['lateTurnMs', 'langgraph', { atMost: 1 }],
  ['storedMb', 'langgraph', { atMost: 1 / 30 }],
];

export async function againstPeers({ outside, defer, report, repeats, only = Object.keys(CONTENDERS) }) {
  const contenders = await startContenders(only, outside, defer);
  const samples = Object.fromEntries(only.map((name) => [name, {}]));
  // 1,000 turns, since a service is long-lived and V8 takes about that long to compile what is hot.
  for (const contender of contenders)
    await Promise.all(Array.from({ length: AT_ONCE }, () => contender.run(new Task(SHORT))));
  for (const [trial, make] of Object.entries(TRIALS))
    for (let repeat = 1; repeat <= repeats; repeat++)
      for (const contender of contenders) {
        console.error(`${trial} ${repeat}/${repeats}: ${contender.title}`);
        await make(contender, (measure, value) => (samples[contender.name][measure] ??= []).push(value));
      }

  const round = (value) => Number(value.toPrecision(value < 10 ? 2 : 3));
  const cell = (values) =>
    `${round(middle(values))} (${round(Math.min(...values))}–${round(Math.max(...values))})`;
  console.log(`| | ${Object.values(COLUMNS).join(' | ')} |\n|---|---|---|---|---|`);
  for (const { name, title } of contenders)
    console.log(
      `| ${title} | ${Object.keys(COLUMNS)
        .map((measure) => cell(samples[name][measure]))
        .join(' | ')} |`,
    );
  for (const [measure, peer, bound] of TARGETS.filter(([, peer]) => samples.perdure && samples[peer]))
    report(
      `${COLUMNS[measure]}, over ${CONTENDERS[peer].title}`,
      middle(samples.perdure[measure]) / middle(samples[peer][measure]),
      bound,
    );
}
