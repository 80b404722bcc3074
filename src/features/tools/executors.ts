import { Injectable } from '@nestjs/common';
import { ModuleRef } from '@nestjs/core';
import type { Effect, ToolFrom } from '../../domain/definition.js';
import { messageOf } from '../../domain/text.js';
import { FailedInDoubt, OutcomeUnknown, type Tool } from '../../domain/tool.js';
import {
  ArgumentsChanged,
  type ClaimedToolStep,
  type Execution,
  type ExecutorResult,
  type Executors,
  NO_PARAMETERS,
  type Park,
  type Plugin,
  type ToolContext,
  isZod,
  toJsonText,
  valuesFor,
} from '../../kernel/index.js';
import { checkValue } from '../../platform/checks/checks.js';
import { type Deferral, Deferrals } from '../callbacks/deferrals.js';
import type { BuiltInCall } from '../shared/built-in.js';
import { callHttpTool } from './http-tool.js';
import { callbackWaitMsOf, codeTools } from './settings.js';

/** Makes the calls of HTTP tools and of tools that are code. */
@Injectable()
export class ToolExecutors implements Plugin {
  readonly executors: Executors = {
    http: {
      resume: async (change, row, { source }) =>
        source.deferred_ms === undefined ? undefined : this.deferrals.resume(change, row),
      setUp: (execution) =>
        execution.step.tool.source.deferred_ms === undefined ? undefined : this.deferrals.setUp(execution),
      run: (execution) => this.#runHttp(execution),
    },
    code: {
      // A tool that uses the workspace is built in, and never defers.
      resume: async (change, row, { workspace }) =>
        workspace ? undefined : this.deferrals.resume(change, row),
      setUp: (execution) => this.#setUpCode(execution),
      run: (execution) => this.#runCode(execution),
    },
  };

  constructor(
    private readonly providers: ModuleRef,
    private readonly deferrals: Deferrals,
  ) {}

  #runHttp(execution: Execution<ToolFrom<'http'>>): Promise<ExecutorResult | Park> {
    const { tool, effect, arguments: args } = execution.step;
    const { source } = tool;
    const send = (call: ToolContext, deferral?: Deferral) =>
      callHttpTool({ source, effect }, args, call, deferral);
    return source.deferred_ms === undefined
      ? execution.perform(send)
      : this.deferrals.run(execution, source.deferred_ms, send);
  }

  #setUpCode(execution: Execution): Promise<unknown> | undefined {
    const { config, tool, effect } = execution.step;
    if (codeTools.of(config).modules.has(tool.name)) return this.deferrals.setUp(execution);
    // Putting the files in place can fail, and must not leave code that never ran in doubt.
    return effect === 'external' && tool.workspace === 'runs_code'
      ? execution.workspace?.sandbox()
      : undefined;
  }

  #runCode(execution: Execution): Promise<ExecutorResult | Park> {
    const { step } = execution;
    const own = codeTools.of(step.config).modules.get(step.tool.name);
    if (!own && !step.isResumed) return execution.perform((context) => this.#runBuiltIn(execution, context));
    // The outcome of a deferred call is read even if its tool has since been removed.
    return this.deferrals.run(execution, callbackWaitMsOf(own ?? {}), async (context, deferral) =>
      own ? runUsersTool(own, await valuesOf(own, step), { context, deferral }, step.effect) : '',
    );
  }

  async #runBuiltIn({ step, workspace }: Execution, context: ToolContext): Promise<string> {
    const { config, environment } = step;
    const { name } = step.tool;
    const builtIn = codeTools.of(config).builtIns.get(name);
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
  { context, deferral }: { context: ToolContext; deferral: Deferral },
  effect: Effect,
): Promise<string> {
  const { receive: _receive, meter: _meter, onOutput: _onOutput, ...shared } = context;
  const call = {
    ...shared,
    defer: () => deferral.defer(),
    get callbackUrl() {
      return deferral.callbackUrl;
    },
  };
  let result: unknown;
  try {
    result = await tool.run(values, call);
  } catch (error) {
    // Errors are told apart by name, since a user's module may have its own copy of the class.
    const name = error instanceof Error ? error.name : '';
    if (['ToolError', 'ToolUnavailable', 'OutcomeUnknown'].includes(name)) throw error;
    if (effect === 'read') throw error;
    // Code that throws may have got as far as its payment.
    throw effect === 'external'
      ? new OutcomeUnknown(`The tool threw: ${messageOf(error)}`)
      : new FailedInDoubt(messageOf(error));
  }
  // The tool's work is done by now, so no BigInt or cycle in its result may turn that into an error.
  return typeof result === 'string' ? result : (toJsonText(result) ?? '');
}
