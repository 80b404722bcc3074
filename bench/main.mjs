// `npm run bench`: the service beside its peers, and under strain. docs/performance.md gives the method.
import { Argument, Command, Option } from 'commander';
import { againstPeers } from './against-peers.mjs';
import { CONTENDERS } from './support/contenders.mjs';
import { HARDWARE } from './support/service.mjs';
import { startOutside } from './support/workload.mjs';
import { crowd, latency, lists, longRun, restart } from './under-strain.mjs';

const PARTS = { peers: againstPeers, long: longRun, crowd, latency, restart, lists };

const command = new Command('npm run bench --')
  .addArgument(new Argument('[part...]', 'default: all').choices(Object.keys(PARTS)))
  .addOption(new Option('--only <contender...>', 'for the part "peers"').choices(Object.keys(CONTENDERS)))
  .option('--repeats <n>', 'for the part "peers"', Number, 3)
  .parse();

const outside = await startOutside();
const rows = [];

function report(measure, value, { atMost, atLeast } = {}) {
  const show = (number) => Number(number.toPrecision(number < 100 ? 3 : 4)).toLocaleString('en');
  const target =
    atMost !== undefined
      ? `at most ${show(atMost)}`
      : atLeast !== undefined
        ? `at least ${show(atLeast)}`
        : '';
  const isMet = value <= (atMost ?? Infinity) && value >= (atLeast ?? -Infinity);
  rows.push(`| ${measure} | ${show(value)} | ${target}${isMet ? '' : ': **missed**'} |`);
  console.error(rows.at(-1));
}

console.log(`${HARDWARE}\n`);
for (const name of command.args.length > 0 ? command.args : Object.keys(PARTS)) {
  const cleanups = [];
  try {
    await PARTS[name]({ ...command.opts(), outside, report, defer: (cleanup) => cleanups.push(cleanup) });
  } finally {
    while (cleanups.length > 0) await cleanups.pop()();
  }
}
console.log(['', '| Measure | Perdure | Target |', '|---|---|---|', ...rows].join('\n'));
process.exit();
