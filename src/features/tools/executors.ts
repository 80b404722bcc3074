import { Injectable } from '@nestjs/common';
import { ModuleRef } from '@nestjs/core';
import type { ToolFrom } from '../../domain/definition.js';
import type { Tool } from '../../domain/tool.js';
import { ArgumentsChanged, NO_PARAMETERS, isZod, valuesFor } from '../../domain/tool-schema.js';
import {
  type ClaimedToolStep,
  type Execution,
  type ExecutorResult,
  type Executors,
  type Park,
  type Plugin,
  type ToolContext,
} from '../../kernel/index.js';
import { checkValue } from '../../platform/checks/checks.js';
import { type Deferral, Deferrals } from '../callbacks/deferrals.js';
import type { BuiltInCall } from '../shared/built-in.js';
import { callHttpTool } from './http-tool.js';
import { NOT_FOR_TENANT, callbackWaitMsOf, codeTools, servesTenant } from './settings.js';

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
    const own = codeTools.of(config).ownTool(tool.name);
    if (own) return Promise.all([this.deferrals.setUp(execution), own.warmUp?.()]);
    // Putting the files in place can fail, and must not leave code that never ran in doubt.
    return effect === 'external' && tool.workspace === 'runs_code'
      ? execution.workspace?.sandbox()
      : undefined;
  }

  #runCode(execution: Execution): Promise<ExecutorResult | Park> {
    const { step } = execution;
    const own = codeTools.of(step.config).ownTool(step.tool.name);
    if (!own && !step.isResumed) return execution.perform((context) => this.#runBuiltIn(execution, context));
    // The outcome of a deferred call is read even if its tool has since been removed.
    return this.deferrals.run(execution, callbackWaitMsOf(own ?? {}), async (context, deferral) => {
      if (!own) return '';
      if (!servesTenant(own, step.tenant)) throw new Error(NOT_FOR_TENANT);
      // A tool with a check of its own makes sure of this itself.
      if (!own.parse) await valuesOf(own, step);
      return own.run(step, context, deferral);
    });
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
