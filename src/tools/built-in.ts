import type { z } from 'zod';
import type { AgentDefinition, Effect, ToolSpec } from '../domain/definition.js';
import type { Environment } from '../domain/environment.js';
import type { WorkspaceState } from '../domain/workspace.js';
import type { GitSettings } from '../git/settings.js';
import type { Claim } from '../runs/journal.js';
import type { Services } from '../runs/services.js';
import type { Answerer } from '../sandbox/requests.js';
import type { WebSettings } from '../web/settings.js';
import type { Snapshot } from '../workspace/snapshot.js';
import type { Workspace } from '../workspace/workspace.js';
import type { OwnCall } from './tool.js';
import type { Edit } from '../workspace/preview.js';
import type { RunChange } from '../store/run-change.js';

/** The sections of today's config that built-in tools read. */
export interface BuiltInSettings {
  git: GitSettings;
  web: WebSettings;
  env: NodeJS.ProcessEnv;
}

export interface BuiltInCall extends OwnCall {
  environment: Environment;
  settings: BuiltInSettings;
  /** Only for a tool that declares its use of it. */
  workspace: Workspace;
  /** Streams text to whoever is watching the run. */
  onOutput: (text: string) => void;
  services: Services;
  /** For the calls that a script makes. */
  answerScript: Answerer;
  /** The step that is making the call. */
  origin: {
    claim: Claim;
    tenant: string;
    threadId: string;
    effect: Effect;
    definition: AgentDefinition;
    /** As it was recorded before this step. */
    workspace: WorkspaceState;
  };
}

/** The run that wants to make a call, within the transaction that judges it. */
export interface CallingRun {
  change: RunChange;
  definition: AgentDefinition;
  settings: BuiltInSettings;
}

export interface BuiltIn<Args = unknown> extends Pick<
  ToolSpec,
  'name' | 'description' | 'effect' | 'effect_by_action' | 'workspace'
> {
  parameters: z.ZodType<Args>;
  /** Default: `60s`, or for a tool that uses the workspace, none but the sandbox's own limits. */
  timeout?: string;
  /** What must be set up before it can work. The `default` agent leaves out a tool that lacks something. */
  lacks?(settings: BuiltInSettings): string | undefined;
  /** For a tool that edits one file: what it would do, so that an approver can be shown. */
  edit?(args: Args): Edit;
  /**
   * For a tool whose every call a person must see, whatever the policy: what they are shown, from the
   * files as the earlier calls left them. It throws a `WorkspaceError` if the call could not succeed.
   */
  review?(args: Args, files: Snapshot): Promise<string>;
  /** Why a person should see this call, in more words than its effect and its arguments give. Every policy but `auto` then asks. */
  concern?(args: Args, caller: CallingRun): Promise<string | undefined>;
  run(args: Args, call: BuiltInCall): Promise<string>;
}

export function defineBuiltIn<Args>(tool: BuiltIn<Args>): BuiltIn<Args> {
  return tool;
}
