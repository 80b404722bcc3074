// What middleware is shown of a claimed step.
import { nameInConfig } from '../domain/definition.js';
import type { JsonObject } from '../domain/json.js';
import type { ModelRequest, ToolRequest } from '../middleware/middleware.js';
import type { ClaimedModelStep } from './model-claim.js';
import type { ClaimedToolStep } from './tool-claim.js';

function originOf({ claim, tenant, definition }: ClaimedModelStep | ClaimedToolStep, context: JsonObject) {
  return { tenant, agent: nameInConfig(definition), runId: claim.runId, step: claim.step, context };
}

export function hookRequestOfModel(claimed: ClaimedModelStep, context: JsonObject): ModelRequest {
  const { model, purpose, call } = claimed;
  const { instructions, transcript } = call.prompt;
  return { ...originOf(claimed, context), model: model.name, purpose, instructions, transcript };
}

export function hookRequestOfTool(claimed: ClaimedToolStep): ToolRequest {
  const { tool, effect, context, arguments: args } = claimed;
  return { ...originOf(claimed, context), tool: tool.name, effect, arguments: args };
}
