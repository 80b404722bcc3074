// The service's side of the protocol: it reads an app's description, and makes tools of what that lists.
import type { z } from 'zod';
import {
  AppDescription,
  CallReply,
  type CallRequest,
  CheckReply,
  OwnEffect,
  PROTOCOL_VERSION as version,
  PreviewReply,
  type ToolDescription,
} from '../../domain/app-protocol.js';
import type { JsonObject } from '../../domain/json.js';
import { type Checked, check, describeFields } from '../../domain/refusal.js';
import { messageOf } from '../../domain/text.js';
import { FailedInDoubt, OutcomeUnknown, ToolUnavailable } from '../../domain/tool.js';
import { ArgumentsChanged } from '../../domain/tool-schema.js';
import type { ClaimedToolStep, Previewer, ToolContext } from '../../kernel/index.js';
import type { Deferral } from '../callbacks/deferrals.js';
import type { OwnTool } from '../tools/settings.js';
import type { AppLink } from './link.js';

const CHECK_LIMIT_MS = 10_000;
const PREVIEW_LIMIT_MS = 5000;

/** What an app's entry in the config lets it have. */
export interface Grant {
  secrets: string[];
  /** Default: every tenant. */
  tenants?: string[];
}

/** Returns the description as it came. Throws if none did. */
export function askForDescription(link: AppLink, timeoutMs: number, ifLate: string): Promise<unknown> {
  const signal = AbortSignal.timeout(timeoutMs);
  return link.send({ version, type: 'describe' }, { signal, timeoutMs }).catch((cause: unknown) => {
    throw signal.aborted ? new Error(ifLate, { cause }) : cause;
  });
}

export function readDescription(described: unknown): AppDescription {
  const checked = check(AppDescription, described);
  if (checked.ok) return checked.value;
  throw new Error(`its description is not valid: ${describeFields(checked.errors).join('; ')}`);
}

export function toolOfApp(link: AppLink, name: string, described: ToolDescription, grant: Grant): OwnTool {
  const { checks, previews, ...traits } = described;
  return {
    ...traits,
    tenants: grant.tenants,
    parse: checks ? (args) => askToCheck(link, name, args) : undefined,
    previewer: previews ? previewerOf(link, name, grant) : undefined,
    warmUp: link.warmUp?.bind(link),
    async run(step, context, deferral) {
      const sending = { signal: context.signal, timeoutMs: step.tool.timeout_ms, receive: context.receive };
      const reply = await link.send(requestOf(step, context, deferral, grant), sending);
      return resultOf(readReply(CallReply, reply), step, context, deferral);
    },
  };
}

/** A check changes nothing, so whatever keeps it from being answered is waited out as an outage. */
async function askToCheck(link: AppLink, tool: string, args: JsonObject): Promise<Checked<JsonObject>> {
  const sending = { signal: AbortSignal.timeout(CHECK_LIMIT_MS), timeoutMs: CHECK_LIMIT_MS };
  const reply = await link
    .send({ version, type: 'check', tool, arguments: args }, sending)
    .then((answer) => readReply(CheckReply, answer))
    .catch((error: unknown) => {
      throw new ToolUnavailable(`The call’s arguments could not be checked. ${messageOf(error)}`);
    });
  if (reply.outcome === 'outdated') throw outdated(reply.message);
  return reply.outcome === 'valid'
    ? { ok: true, value: reply.arguments }
    : { ok: false, errors: reply.errors };
}

function previewerOf(link: AppLink, tool: string, grant: Grant): Previewer {
  return {
    timeoutMs: PREVIEW_LIMIT_MS,
    async run({ arguments: args, given, tenant, runId, context, secrets, signal }) {
      const call = { tool, arguments: args, given, tenant, run_id: runId, context };
      const answer = await link.send(
        { version, type: 'preview', ...call, secrets: grantedSecrets(grant, secrets.get) },
        { signal, timeoutMs: PREVIEW_LIMIT_MS },
      );
      const reply = readReply(PreviewReply, answer);
      if (reply.outcome !== 'preview') throw new Error(reply.message);
      return { text: reply.text };
    },
  };
}

function grantedSecrets(grant: Grant, secret: (name: string) => string): CallRequest['secrets'] {
  const secretOf = (name: string) => {
    try {
      return { value: secret(name) };
    } catch (error) {
      // It only matters if the tool asks for this one.
      return { error: messageOf(error) };
    }
  };
  return Object.fromEntries(grant.secrets.map((name) => [name, secretOf(name)]));
}

function requestOf(
  step: ClaimedToolStep,
  context: ToolContext,
  deferral: Deferral,
  grant: Grant,
): CallRequest {
  return {
    version,
    type: 'call',
    tool: step.tool.name,
    arguments: step.arguments,
    given: step.given,
    effect: OwnEffect.catch('read').parse(step.effect),
    requires_approval: step.tool.requires_approval,
    tenant: step.tenant,
    run_id: context.runId,
    step: context.step,
    idempotency_key: context.idempotencyKey,
    context: context.context,
    secrets: grantedSecrets(grant, (name) => context.secret(name)),
    callback_url: deferral.hasAddress ? deferral.callbackUrl : undefined,
  };
}

function readReply<Reply>(schema: z.ZodType<Reply>, reply: unknown): Reply {
  const checked = check(schema, reply);
  if (checked.ok) return checked.value;
  throw new OutcomeUnknown(`The app’s reply is not valid: ${describeFields(checked.errors).join('; ')}`);
}

/** Throws what tells the step whether the call may have had its effect. */
function resultOf(
  reply: CallReply,
  { effect }: ClaimedToolStep,
  context: ToolContext,
  deferral: Deferral,
): string {
  switch (reply.outcome) {
    case 'result':
      for (const image of reply.images ?? []) context.showImage(Buffer.from(image, 'base64'));
      return reply.text;
    case 'deferred':
      deferral.defer();
      return '';
    case 'refused':
      throw new Error(reply.message);
    case 'unavailable':
      throw Object.assign(new ToolUnavailable(reply.message), {
        retryAfterMs: reply.retry_after_ms ?? undefined,
        mayHaveArrived: reply.may_have_arrived ?? undefined,
      });
    case 'unknown':
      throw new OutcomeUnknown(reply.message);
    case 'error':
      if (effect === 'read') throw new Error(reply.message);
      // Code that throws may have got as far as its payment.
      throw effect === 'external'
        ? new OutcomeUnknown(`The tool threw: ${reply.message}`)
        : new FailedInDoubt(reply.message);
    case 'changed':
      throw new ArgumentsChanged();
    case 'outdated':
      throw outdated(reply.message);
  }
}

/** The call is judged again at its next try, by when the service will have read the new description. */
function outdated(message: string): ToolUnavailable {
  return new ToolUnavailable(`The app has changed, and nothing was done. ${message}`);
}
