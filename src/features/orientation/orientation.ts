import { Injectable } from '@nestjs/common';
import type { AgentDefinition } from '../../domain/definition.js';
import { type Briefer, type BriefingRequest, LiveConfig, type Plugin, Vault } from '../../kernel/index.js';
import { Store } from '../../platform/store/store.js';
import { type RunRow, unpack } from '../../platform/store/tables.js';
import { Snapshot } from '../../platform/workspace/snapshot.js';
import { Workspaces } from '../../platform/workspace/workspaces.js';
import { describeProjectNotes } from './project-notes.js';
import { Runtimes } from './runtimes.js';
import { describePaths, describeTree } from './tree.js';

/** Its lines go into the run's first status. Later requests begin with that, so a provider's cache holds it. */
@Injectable()
export class Orientation implements Plugin {
  readonly briefer: Briefer = {
    isWantedBy: (definition) => this.#worksOnFiles(definition),
    brief: (request) => this.#brief(request),
  };
  readonly #runtimes: Runtimes;

  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly vault: Vault,
    workspaces: Workspaces,
  ) {
    this.#runtimes = new Runtimes(workspaces);
  }

  /** An agent that can only write files, or only browse, is not shown what it could not have read. */
  #worksOnFiles({ tools }: AgentDefinition): boolean {
    const { tools: toolbox } = this.live.current;
    return tools.some(
      (tool) =>
        (tool.workspace === 'reads' || tool.workspace === 'runs_code') &&
        toolbox.sourceOf(tool).isContained?.(tool),
    );
  }

  async #brief({ run, definition: { tools, environment } }: BriefingRequest): Promise<string[]> {
    const { redact } = this.live.current.secrets.with(await this.vault.open(run.tenant));
    const files = new Snapshot(this.store.blobs, unpack(run.workspace).tree);
    const runsCode = tools.some(({ workspace }) => workspace === 'runs_code');
    const runtimes = runsCode && (await this.#runtimes.describe({ ...environment, mode: run.mode }));
    const leftOut = await this.#leftOutOf(run);
    const lines = [
      runtimes && `Runtimes: ${runtimes}`,
      runsCode && `Time limit: ${environment.limits.time} for each command`,
      `Files: ${redact(await describeTree(files))}`,
      leftOut.length > 0 && `Left out of this copy: ${redact(describePaths(leftOut))}`,
      await describeProjectNotes(files, redact),
    ];
    return lines.flatMap((line) => line || []);
  }

  /** A sub-agent works on a copy of the same files. */
  async #leftOutOf({ id, root_run_id }: RunRow): Promise<string[]> {
    const { overrides } = await this.store.db
      .selectFrom('run_requests')
      .select('overrides')
      .where('run_id', '=', root_run_id ?? id)
      .executeTakeFirstOrThrow();
    return unpack(overrides).left_out ?? [];
  }
}
