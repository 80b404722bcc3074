import { Injectable } from '@nestjs/common';
import { ModuleRef } from '@nestjs/core';
import type { Effect } from '../../domain/definition.js';
import { messageOf } from '../../domain/text.js';
import { FailedInDoubt, OutcomeUnknown, type Tool } from '../../domain/tool.js';
import {
  ArgumentsChanged,
  type ClaimedToolStep,
  type Execution,
  type Executors,
  NO_PARAMETERS,
  type Plugin,
  type ToolContext,
  isZod,
  toJsonText,
  valuesFor,
} from '../../kernel/index.js';
import { checkValue } from '../../platform/checks/checks.js';
import type { BuiltInCall } from '../shared/built-in.js';
import { codeTools } from './settings.js';
import { callHttpTool } from './http-tool.js';

/** Makes the calls of HTTP tools and of tools that are code. */
@Injectable()
export class ToolExecutors implements Plugin {
  readonly executors: Executors = {
    http: { run: ({ step, perform }) => perform((call) => callHttpTool(step.tool, step.arguments, call)) },
    code: {
      // Putting the files in place can fail, and must not leave code that never ran in doubt.
      setUp: ({ step, workspace }) =>
        step.effect === 'external' && step.tool.workspace === 'runs_code' ? workspace?.sandbox() : undefined,
      run: (execution) => execution.perform((context) => this.#runCode(execution, context)),
    },
  };

  constructor(private readonly providers: ModuleRef) {}

  async #runCode({ step, workspace }: Execution, context: ToolContext): Promise<string> {
    const { config, environment } = step;
    const { name } = step.tool;
    const { builtIns, modules } = codeTools.of(config);
    const builtIn = builtIns.get(name);
    const own = modules.get(name);
    if (own) return runUsersTool(own, await valuesOf(own, step), context, step.effect);
    if (!builtIn) throw new Error(`The tool "${name}" has been removed from this service.`);
    const values = await valuesOf(builtIn, step);
    const lack = builtIn.lacks?.(config);
    if (lack) throw new Error(`${name} is not set up on this service: ${lack}`);
    const call = { ...context, config, environment, workspace, origin: step } as BuiltInCall;
    return builtIn.run(values, call, builtIn.inject && this.providers.get(builtIn.inject, { strict: false }));
  }
}

/** Throws `ArgumentsChanged` if the code's schema is no longer the one that the call was judged by. */
async function valuesOf(
  { parameters = NO_PARAMETERS }: Pick<Tool<unknown>, 'parameters'>,
  step: ClaimedToolStep,
): Promise<unknown> {
  if (isZod(parameters)) return valuesFor(parameters, step);
  if (!(await checkValue(parameters, step.arguments, step.tenant)).ok) throw new ArgumentsChanged();
  return step.arguments;
}

async function runUsersTool(
  tool: Tool<unknown>,
  values: unknown,
  own: ToolContext,
  effect: Effect,
): Promise<string> {
  const { receive: _receive, meter: _meter, onOutput: _onOutput, ...call } = own;
  let result: unknown;
  try {
    result = await tool.run(values, call);
  } catch (error) {
    // Errors are told apart by name, since a user's module may have its own copy of the class.
    const name = error instanceof Error ? error.name : '';
    if (effect === 'read' || name === 'ToolError' || name === 'OutcomeUnknown') throw error;
    // Code that throws may have got as far as its payment.
    throw effect === 'external'
      ? new OutcomeUnknown(`The tool threw: ${messageOf(error)}`)
      : new FailedInDoubt(messageOf(error));
  }
  // The tool's work is done by now, so no BigInt or cycle in its result may turn that into an error.
  return typeof result === 'string' ? result : (toJsonText(result) ?? '');
}
