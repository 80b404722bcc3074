// A parked run's history is replayed by whatever code is deployed when its signal comes.
import { readFileSync, readdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { afterAll, expect, test } from '@jest/globals';
import { Worker, bundleWorkflowCode } from '@temporalio/worker';
import { strategySettings } from '../../src/features/strategies/settings.js';
import * as workflows from '../../workflows/index.js';
import { BUILT, FOLDER, installQuietRuntime } from '../support/histories.js';
import { scratchDir, useCleanup } from '../support/hooks.js';
import { load } from '../support/in-process.js';

const defer = useCleanup(afterAll);
const logger = installQuietRuntime();

const saved = (file: string) => JSON.parse(readFileSync(join(FOLDER, file), 'utf8'));

test('today’s code replays every saved history', async () => {
  const files = readdirSync(FOLDER);
  const failures = [];
  const histories = files.map((file) => ({ workflowId: file, history: saved(file) }));
  for await (const { workflowId, error } of Worker.runReplayHistories({ workflowBundle: BUILT }, histories))
    failures.push([workflowId, error]);
  expect(files.length).toBeGreaterThanOrEqual(8);
  expect(failures).toEqual(files.map((file) => [file, undefined]));
});

test('a new command breaks an old parked run, unless it is behind patched()', async () => {
  const replayWith = async (condition: string) => {
    const dir = scratchDir(defer);
    symlinkSync(resolve('node_modules'), join(dir, 'node_modules'));
    const workflowsPath = join(dir, 'changed.js');
    writeFileSync(
      workflowsPath,
      `import { patched, sleep } from '@temporalio/workflow';
       import { agentRun as today } from ${JSON.stringify(resolve('dist/workflows/index.js'))};
       export async function agentRun(input) { if (${condition}) await sleep(1); return today(input); }`,
    );
    return Worker.runReplayHistory(
      { workflowBundle: await bundleWorkflowCode({ workflowsPath, logger }) },
      saved('0.1-parked-on-approval.json'),
    );
  };
  await expect(replayWith('true')).rejects.toThrow(/Nondeterminism/i);
  await expect(replayWith('patched("a-pause")')).resolves.toBeUndefined();
});

test('every workflow and every built-in strategy has a saved history', async () => {
  const files = readdirSync(FOLDER);
  const types = files.map(
    (file) => saved(file).events[0].workflowExecutionStartedEventAttributes.workflowType.name,
  );
  expect(new Set(types)).toEqual(new Set(Object.keys(workflows)));
  const config = await load(defer, {});
  const strategies = ['react', 'single', ...strategySettings.of(config).known.keys()];
  expect(strategies.filter((name) => !files.some((file) => file.endsWith(`-${name}.json`)))).toEqual([]);
});
