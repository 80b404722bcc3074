import { HandlerUnfinishedPolicy } from '@temporalio/common';
import { CancellationScope, defineSignal, log, setHandler, workflowInfo } from '@temporalio/workflow';
import { SIGNAL_SIGNAL } from '../src/domain/control.js';
import { takeSignal } from './activities.js';
import { MAX_SIGNAL_CHARS } from './gates.js';

/** Passes each signal for the run's `wait` tools to the store, which checks its sender and wakes the call. */
export function passOnSignals(runId: string): void {
  let count = 0;
  const passOn = async (signal: unknown) => {
    if (JSON.stringify(signal ?? null).length > MAX_SIGNAL_CHARS)
      return log.warn('ignored a signal of more than 256 KiB; send it to POST /v1/signals');
    const id = `${workflowInfo().runId} ${++count}`;
    await CancellationScope.nonCancellable(() => takeSignal({ runId, id, signal }));
  };
  setHandler(defineSignal<[unknown]>(SIGNAL_SIGNAL), passOn, {
    unfinishedPolicy: HandlerUnfinishedPolicy.ABANDON,
  });
}
