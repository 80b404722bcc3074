import type { Type } from '@nestjs/common';
import type { z } from 'zod';
import type { ToolSpec } from '../../domain/definition.js';
import type { Environment } from '../../domain/environment.js';
import type { CallingRun, ClaimedToolStep, Config, Previewer, ToolContext } from '../../kernel/index.js';
import type { Edit } from '../../platform/workspace/describe.js';
import type { Snapshot } from '../../platform/workspace/snapshot.js';
import type { Workspace } from '../../platform/workspace/workspaces.js';

export interface BuiltInCall extends ToolContext {
  config: Config;
  environment: Environment;
  /** Only for a tool that declares its use of it. */
  workspace: Workspace;
  /** The step that is making the call. */
  origin: ClaimedToolStep;
}

/** A call that is being judged. */
export type Proposal = CallingRun & { config: Config };

export interface BuiltIn<Args = unknown, Service = unknown> extends Pick<
  ToolSpec,
  'name' | 'description' | 'effect' | 'effect_by_action' | 'workspace'
> {
  parameters: z.ZodType<Args>;
  /** Default: `60s`, or for a tool that uses the workspace, none but the sandbox's own limits. */
  timeout?: string;
  /**
   * Whether its calls touch only the run's own files, thread and steps, which a rehearsal may. Default: whether it uses
   * the workspace.
   */
  isContained?: boolean;
  /** What must be set up before it can work. The `default` agent leaves out a tool that lacks something. */
  lacks?(config: Config): string | undefined;
  /** For a tool that edits one file: what it would do, so that an approver can be shown. */
  edit?(args: Args): Edit;
  /**
   * For a tool whose every call a person must see, whatever the policy: what they are shown, from the
   * files as the earlier calls left them. It throws a `WorkspaceError` if the call could not succeed.
   */
  review?(args: Args, files: Snapshot): Promise<string>;
  /** What an approver is shown of a call, if that takes work. */
  previewer?(config: Config): Previewer;
  /** Why a person should see this call, in more words than its effect and its arguments give. Every policy but `auto` then asks. */
  concern?(args: Args, caller: Proposal): Promise<string | undefined>;
  /** A provider that `run` is given. */
  inject?: Type<Service>;
  run(args: Args, call: BuiltInCall, service: Service): Promise<string>;
}

export function defineBuiltIn<Args, Service>(tool: BuiltIn<Args, Service>): BuiltIn<Args, Service> {
  return tool;
}
