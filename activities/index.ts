import { Context } from '@temporalio/activity';
import type { Activities } from '../src/domain/control.js';
import { settleApproval } from '../src/runs/decide.js';
import { finalize } from '../src/runs/finalize.js';
import { runModelStep } from '../src/runs/model-step.js';
import type { Services } from '../src/runs/services.js';
import { runToolStep } from '../src/runs/tool-step.js';
import { cancelScheduledRun, startScheduledRun } from '../src/schedules/fire.js';
import { direct } from '../src/strategies/direct.js';
import { scope } from '../src/telemetry/scope.js';
import { attemptDelivery } from '../src/webhooks/deliver.js';
import { asAttempt, asLocalAttempts, withErrorsKeptOut } from './attempt.js';

/** `drained` aborts when a shutdown will wait no longer. The SDK then cancels all but local activities. */
export function createActivities(services: Services, pool: string, drained: AbortSignal): Activities {
  const { log, store, telemetry } = services;
  const ofRun =
    <Input extends { runId: string }, Output>(work: (input: Input) => Promise<Output>) =>
    async (input: Input): Promise<Output> => {
      const waitedMs = Date.now() - Context.current().info.currentAttemptScheduledTimestampMs;
      telemetry.metrics.taskDelay.observe({ pool }, Math.max(0, waitedMs) / 1000);
      const { trace } = await withErrorsKeptOut(log, () => store.identityOf(input.runId));
      return scope.run({ runId: input.runId, trace }, () => work(input));
    };
  return {
    callModel: ofRun((step) => asAttempt(log, (...signals) => runModelStep(services, step, ...signals))),
    callTool: ofRun((step) => asAttempt(log, (...signals) => runToolStep(services, step, ...signals))),
    readNow: asLocalAttempts(drained, (step, signal) =>
      ofRun(() => withErrorsKeptOut(log, () => runToolStep(services, step, signal)))(step),
    ),
    direct: ofRun(({ runId }) => asAttempt(log, () => direct(services, runId))),
    settleApproval: ofRun((settlement) => withErrorsKeptOut(log, () => settleApproval(services, settlement))),
    attemptDelivery: (delivery) => withErrorsKeptOut(log, () => attemptDelivery(services, delivery)),
    startScheduledRun: (fire) => withErrorsKeptOut(log, () => startScheduledRun(services, fire)),
    cancelScheduledRun: (fire) => withErrorsKeptOut(log, () => cancelScheduledRun(services, fire)),
    finalize: ofRun(({ runId, outcome }) => withErrorsKeptOut(log, () => finalize(services, runId, outcome))),
  };
}
