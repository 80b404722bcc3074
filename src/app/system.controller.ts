import { Controller, Get, Injectable } from '@nestjs/common';
import { z } from 'zod';
import { Who } from '../http/shared/auth.js';
import { Operation, dto } from '../http/shared/dto.js';
import { type Caller, isOperator } from '../kernel/index.js';
import { Log } from '../platform/service/log.js';
import { VERSION } from '../platform/service/process.js';
import { TemporalAccess } from '../platform/temporal/link.js';
import { Workspaces } from '../platform/workspace/workspaces.js';
import { WatchedConfig } from './config/watched.js';

class SystemDto extends dto(
  z.object({
    version: z.string(),
    config: z.object({ loaded_at: z.string(), error: z.string().nullable() }),
    sandbox: z.object({ backend: z.string(), problem: z.string().nullable() }),
    temporal: z.object({
      address: z.string().nullable(),
      namespace: z.string(),
      task_queue: z.string().nullable(),
    }),
  }),
) {}

/** Finds out at the start, and not at some run's first command, whether code can be run. */
@Injectable()
export class SandboxProbe {
  readonly status: { backend: string; problem: string | null };

  constructor(
    private readonly live: WatchedConfig,
    private readonly workspaces: Workspaces,
    private readonly log: Log,
  ) {
    this.status = { backend: live.current.file.sandbox.backend, problem: null };
  }

  async run(): Promise<void> {
    const config = this.live.current;
    const isNeeded = [...config.agents.keys()]
      .map((name) => config.define(name, {}).definition)
      .some(
        ({ tools, environment }) =>
          environment.mode !== 'build-unsafe' && tools.some(({ workspace }) => workspace === 'runs_code'),
      );
    this.status.problem = (isNeeded && (await this.workspaces.probe())) || null;
    if (this.status.problem) this.log.warn(`Tools that run code will be refused. ${this.status.problem}`);
  }
}

@Controller('v1')
export class SystemController {
  constructor(
    private readonly live: WatchedConfig,
    private readonly sandbox: SandboxProbe,
    private readonly temporal: TemporalAccess,
  ) {}

  @Get('system')
  @Operation(
    {
      summary: 'The version, and where Temporal is',
      description:
        'The reply has the version, whether the config loaded, whether the sandbox starts, and Temporal’s address, namespace and task queue.',
    },
    SystemDto,
  )
  system(@Who() caller: Caller): SystemDto {
    const { loaded_at, error } = this.live.status;
    const { target, connected } = this.temporal;
    return {
      version: VERSION,
      sandbox: this.sandbox.status,
      // The error may quote any part of the config.
      config: {
        loaded_at,
        error: error === null || isOperator(caller) ? error : 'The last edit has a fault.',
      },
      temporal: {
        address: target?.connection.address ?? null,
        namespace: target?.namespace ?? 'default',
        task_queue: connected?.taskQueue ?? null,
      },
    };
  }
}
