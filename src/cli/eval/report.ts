import { writeFile } from 'node:fs/promises';
import { costOf, duration, usd } from '../../sdk/client/format.js';
import { newJunitReport, xmlText } from '../junit.js';
import { print, printTable } from '../terminal/output.js';
import type { Result } from './trial.js';

const modelsOf = (results: Result[]) => [...new Set(results.map(({ model }) => model))];
const passesOf = (results: Result[]) => results.filter(({ outcome }) => outcome === 'passed').length;

export function scoresOf(results: Result[]) {
  return modelsOf(results).map((model) => {
    const own = results.filter((result) => result.model === model);
    const times = own.map(({ seconds }) => seconds).sort((a, b) => a - b);
    const middle = (times.length - 1) / 2;
    return {
      model,
      passed: passesOf(own),
      total: own.length,
      cost_usd: own.reduce((sum, result) => sum + result.cost_usd, 0),
      unpriced: own.some(({ unpriced }) => unpriced),
      median_seconds: ((times[Math.floor(middle)] ?? 0) + (times[Math.ceil(middle)] ?? 0)) / 2,
    };
  });
}

export function printReport(results: Result[], judgingUsd: number): void {
  for (const { task, model, run_id, faults } of results.filter(({ outcome }) => outcome !== 'passed')) {
    print(`✗ ${task} on ${model}${run_id ? ` (${run_id})` : ''}`, 'red');
    print(`  ${faults.join('\n').replaceAll('\n', '\n  ')}\n`);
  }
  const models = modelsOf(results);
  const byTask = new Map<string, Result[]>(results.map(({ task }) => [task, []]));
  for (const result of results) byTask.get(result.task)?.push(result);
  const tally = (own: Result[]) => (own.length > 0 ? `${passesOf(own)}/${own.length}` : '');
  printTable(
    ['Task', ...models],
    [...byTask].map(([task, own]) => [
      task,
      ...models.map((model) => tally(own.filter((each) => each.model === model))),
    ]),
  );
  print('');
  printTable(
    ['Model', 'Passed', 'Rate', 'Cost', 'Median time'],
    scoresOf(results).map(({ model, passed, total, cost_usd, unpriced, median_seconds }) => [
      model,
      `${passed}/${total}`,
      `${Math.floor((100 * passed) / total)}%`,
      costOf({ cost_usd, unpriced }),
      duration(median_seconds * 1000),
    ]),
  );
  if (judgingUsd > 0) print(`Judging cost ${usd(judgingUsd)} more.`, 'dim');
}

export async function writeJunit(results: Result[], file: string): Promise<void> {
  const builder = newJunitReport();
  for (const model of modelsOf(results)) {
    const suite = builder.testSuite().name(xmlText(model));
    const own = results.filter((result) => result.model === model);
    for (const { task, attempt, outcome, faults, seconds, run_id } of own) {
      const test = suite
        .testCase()
        .className(xmlText(model))
        .name(xmlText(attempt > 1 ? `${task} #${attempt}` : task))
        .time(seconds);
      if (run_id) test.standardOutput(run_id);
      if (outcome !== 'passed') test[outcome === 'error' ? 'error' : 'failure'](xmlText(faults.join('\n')));
    }
  }
  await writeFile(file, builder.build());
}
