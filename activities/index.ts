import type { Activities } from '../src/domain/control.js';
import { settleApproval } from '../src/runs/decide.js';
import { finalize } from '../src/runs/finalize.js';
import { runModelStep } from '../src/runs/model-step.js';
import type { Services } from '../src/runs/services.js';
import { runToolStep } from '../src/runs/tool-step.js';
import { direct } from '../src/strategies/direct.js';
import { asAttempt, withErrorsKeptOut } from './attempt.js';

export function createActivities(services: Services): Activities {
  const { log } = services;
  return {
    callModel: (step) => asAttempt(log, (signal) => runModelStep(services, step, signal)),
    callTool: (step) => asAttempt(log, (signal) => runToolStep(services, step, signal)),
    direct: ({ runId }) => asAttempt(log, () => direct(services, runId)),
    settleApproval: (settlement) => withErrorsKeptOut(log, () => settleApproval(services, settlement)),
    finalize: ({ runId, outcome }) => withErrorsKeptOut(log, () => finalize(services, runId, outcome)),
  };
}
