// The kernel holds the promises, and knows no feature. This file is the only way into it.
export {
  approvalOf,
  closeApproval,
  findApproval,
  settleByLateResult,
  viewApproval,
} from './approvals/approvals.js';
export { Decisions, WAIT_FOR_WORKER_MS } from './approvals/decide.js';
export { mayDecide, requireDecider } from './approvals/deciders.js';
export { requireUnrounded, senderOf, signalTokenOf } from './approvals/signal-tokens.js';
export { BulkCancels } from './bulk/cancel.js';
export { BulkDecisions } from './bulk/decide.js';
export { BulkReplays } from './bulk/replay.js';
export { hookRequestOfTool } from './calls/call.js';
export type {
  CallEnding,
  ClaimedToolStep,
  Execution,
  ExecutorResult,
  Executors,
  Park,
  Resumption,
  ToolContext,
} from './calls/executor.js';
export { OUTAGE_TICK_MS, countOutages, wakeAfterOutages } from './calls/outages.js';
export { ToolSteps } from './calls/tool-steps.js';
export { reachBeforeStart } from './calls/unavailable.js';
export { type Config, type Defined, type FoundAgent, LiveConfig } from './config/config.js';
export { Hooks, type Passage, deniedFor } from './config/hooks.js';
export { type IsCurrent, type Retry, retryNow } from './journal/attempt.js';
export { doubtOpenCalls } from './journal/copies.js';
export { DEFINITION_TOUCH_MS, definitionOf, saveDefinition, workflowInputOf } from './journal/definitions.js';
export { DeltaWriter } from './journal/deltas.js';
export {
  type KeyedCall,
  Suspended,
  asInnerCalls,
  findKeyed,
  isSameCall,
  mayHaveGoneOut,
  openInnerCalls,
  openKeyed,
  outcomeOf,
  titleOfStep,
} from './journal/keyed-calls.js';
export { wholeResultOf } from './journal/long-results.js';
export { MADE_CALL_COLUMNS, type MadeCall, describeMadeCalls, wasMade } from './journal/made-calls.js';
export {
  NOTICES,
  addMessage,
  hasUnreadMessage,
  markMessagesRead,
  messagesOf,
  turnNotice,
} from './journal/messages.js';
export { openingCalls, openingStepsOf } from './journal/opening.js';
export { failRun, reasonToStop, recoveryOf, refreshWaiting, remember } from './journal/progress.js';
export { contextOf, familyOf, findRun, isHeldUp, waitOnRun, workspaceAt } from './journal/runs.js';
export { type Measured, sizeOf } from './journal/size.js';
export {
  type Claim,
  dropCutOffAttempt,
  findStep,
  getStep,
  holdsClaim,
  lastStepOf,
  openStep,
  outputOf,
  releaseStep,
  writeStep,
} from './journal/steps.js';
export { transcriptAfter } from './journal/transcript.js';
export { lockLiveRunsBelow, stopRun, stopRunsBelow, withRunsBefore } from './journal/tree.js';
export { messagesTopicOf, topicOf, wakeTopic } from './journal/waits.js';
export { Admission, admit } from './lifecycle/admission.js';
export { createRun, findEarlierRun, hashOf, keptApart } from './lifecycle/create.js';
export { Finalizer } from './lifecycle/finalize.js';
export { Freezer, type Frozen } from './lifecycle/freeze.js';
export type { Freezing } from './lifecycle/plugin.js';
export { Steering, requestCancel } from './lifecycle/steer.js';
export { dropGrant } from './policy/grants.js';
export { Submissions, type Submitted } from './lifecycle/submit.js';
export type { Briefer, BriefingRequest } from './model/briefing.js';
export { type ClaimedModelStep, hookRequestOfModel } from './model/claim.js';
export { ModelSteps } from './model/model-steps.js';
export { type NextCall, callOf, planCall } from './model/prompt.js';
export { asksAlike } from './model/reuse.js';
export { listedTools } from './model/sent.js';
export { showTranscript } from './model/shown.js';
export {
  readReleasedInstructions,
  readReleasedTool,
  wasBuiltIn,
  withoutReleasedText,
} from './model/released-wording.js';
export { instructionPartsOf, statedIn, statedOf } from './model/stated.js';
export { orderOf } from './model/turn.js';
export { asIfUsedUp, dropRehearsedAccounts, dropUnusedAccounts, listAllowances } from './money/allowances.js';
export { fallShort, fitInTree, roomOf } from './money/funds.js';
export { chargeCutOffCalls, leaveMoneyLine } from './money/ledger.js';
export { type Meter, NoRoom, NotBilled, meterOfTenant } from './money/meter.js';
export { createPurse } from './money/purse.js';
export type { Plugin } from './plugin.js';
export { modeOf } from './policy/authority.js';
export { Pauses } from './policy/pauses.js';
export { type RecordedCall, loadCalls } from './rehearsal/recorded-calls.js';
export { clockOf } from './rehearsal/terms.js';
export { planReplay } from './replay/plan.js';
export { type Departure, Rehearsals } from './replay/rehearsals.js';
export { Replays, copyHistory } from './replay/replay.js';
export { audit, listAudit } from './tenants/audit.js';
export {
  type Caller,
  hasRole,
  isOperator,
  mayLoosenTerms,
  requireOperator,
  requireRole,
  tenantFor,
} from './tenants/caller.js';
export {
  type Credential,
  ROOT_CALLER,
  createKey,
  credentialOf,
  digest,
  endSession,
  generateKey,
  holderById,
  holderOf,
  holdersNamed,
  issueToken,
  listKeys,
  redeemLink,
  requireKeyItself,
  revokeKey,
} from './tenants/keys.js';
export {
  type OwnedKind,
  belongingOf,
  requireAgent,
  requireOnly,
  requireOwn,
  requireRootFor,
  requireToolsShown,
} from './tenants/subjects.js';
export { TOKEN_HAS_ENDED, admitToken, createToken, hasTokenEnded, isToken } from './tenants/tokens.js';
export { listUsage } from './tenants/usage.js';
export { Vault } from './tenants/vault.js';
export { refuseFiles } from './threads/attachments.js';
export { deleteRun, deleteThread, eraseThread } from './threads/delete.js';
export { findThread, lockThreadName } from './threads/find.js';
export { changeMode, createThread, forkThread, undoFiles } from './threads/lifecycle.js';
export { modeWithin } from './threads/line.js';
export { changeState, patchFromStep, stateAt, stateOf } from './threads/state.js';
export { type Parser, parserFor } from './tools/arguments.js';
export { asOffered, portableSchema } from './tools/portable-schema.js';
export { repairArguments } from './tools/repair-arguments.js';
export { narrowTools, selectListed, selectTools } from './tools/select.js';
export {
  type CallingRun,
  type Endpoint,
  type Strictness,
  type Preview,
  type PreviewedCall,
  type Previewer,
  type ToolSource,
  Toolbox,
  requireChecked,
} from './tools/toolbox.js';
export { countApprovals, listApprovals, viewApprovalFor, viewApprovalsFor } from './views/approvals.js';
export { followEvents, getPlan, listEvents } from './views/events.js';
export { RunFiles } from './views/files.js';
export { findRunIds, matchesFilter, readRuns } from './views/filter.js';
export { getRequest } from './views/request.js';
export { getRun, listRuns } from './views/runs.js';
export {
  followShownEvents,
  showApproval,
  showError,
  showEvents,
  showFile,
  showFileChange,
  showInput,
  showRun,
  showStep,
  showThread,
  showThreadMessage,
} from './views/shown.js';
export { findWholeResult, getWholeResult, listSteps } from './views/steps.js';
export { getThread, inputsOf, listInputs, listMessages, listThreads } from './views/threads.js';
export { indexWords } from './journal/words.js';
