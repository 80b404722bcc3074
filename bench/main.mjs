// `npm run bench`: the service beside its peers, and under strain. docs/concepts/performance.md gives the method.
import { Argument, Command, Option } from 'commander';
import { TRIALS, againstPeers } from './against-peers.mjs';
import { roundTrips } from './round-trips.mjs';
import { CONTENDERS } from './support/contenders.mjs';
import { printTable, report } from './support/report.mjs';
import { HARDWARE } from './support/service.mjs';
import { startOutside } from './support/workload.mjs';
import { crowd, latency, lists, longRun, restart } from './under-strain.mjs';

const PARTS = { peers: againstPeers, trips: roundTrips, long: longRun, crowd, latency, restart, lists };

const command = new Command('npm run bench --')
  .addArgument(new Argument('[part...]', 'default: all').choices(Object.keys(PARTS)))
  .addOption(new Option('--only <contender...>', 'for the part "peers"').choices(Object.keys(CONTENDERS)))
  .addOption(new Option('--trials <trial...>', 'for the part "peers"').choices(Object.keys(TRIALS)))
  .option('--against <folder>', 'another built checkout, which then takes part in "peers"')
  .option('--repeats <n>', 'for the part "peers"', Number, 3)
  .parse();

const outside = await startOutside();

console.log(`${HARDWARE}\n`);
for (const name of command.args.length > 0 ? command.args : Object.keys(PARTS)) {
  const cleanups = [];
  try {
    await PARTS[name]({ ...command.opts(), outside, report, defer: (cleanup) => cleanups.push(cleanup) });
  } finally {
    while (cleanups.length > 0) await cleanups.pop()();
  }
}
printTable();
process.exit();
