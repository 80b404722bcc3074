import { setTimeout as sleep } from 'node:timers/promises';
import { Controller, Get, Query } from '@nestjs/common';
import { z } from 'zod';
import { Refusal } from '../domain/refusal.js';
import { Public } from '../http/shared/auth.js';
import { Operation, dto } from '../http/shared/dto.js';
import { ThisProcess } from '../platform/service/process.js';
import { Store } from '../platform/store/store.js';
import { TemporalAccess } from '../platform/temporal/link.js';
import { Workspaces } from '../platform/workspace/workspaces.js';

const PROBE_TIMEOUT_MS = 2500;

class HealthDto extends dto(z.object({ status: z.string() })) {}

class ReadyQueryDto extends dto(
  z.object({ exclude: z.string().default('').describe('Parts to leave out, such as `temporal,blobs`') }),
) {}

@Controller()
export class HealthController {
  constructor(
    private readonly store: Store,
    private readonly temporal: TemporalAccess,
    private readonly workspaces: Workspaces,
    private readonly process: ThisProcess,
  ) {}

  @Get('healthz')
  @Public()
  @Operation('Whether the process is up', HealthDto)
  health() {
    return { status: 'ok' };
  }

  @Get('readyz')
  @Public()
  @Operation('Whether runs can be served', HealthDto)
  async ready(@Query() { exclude }: ReadyQueryDto) {
    const down = (await this.#whatIsDown()).filter((part) => !exclude.split(',').includes(part));
    if (down.length === 0) return { status: 'ready' };
    throw new Refusal(
      'not_ready',
      `Not ready: ${down.join(', ')}.`,
      down.map((field) => ({ field, message: 'not ready' })),
    );
  }

  /** Names each part that keeps runs from being served. */
  async #whatIsDown(): Promise<string[]> {
    if (this.process.stopping.aborted) return ['shutting down'];
    const probes: Record<string, () => Promise<unknown>> = {
      database: () => this.store.ping(),
      temporal: async () => (this.temporal.isRunning ? this.temporal.link.ping() : false),
      blobs: () => this.store.ownsBlobs().then(() => true),
      disk: () => this.workspaces.hasRoom(),
    };
    const down = Object.entries(probes).map(async ([name, probe]) => {
      const answer = await Promise.race([
        probe().catch(() => false),
        sleep(PROBE_TIMEOUT_MS, false, { ref: false }),
      ]);
      return answer === false ? [name] : [];
    });
    return (await Promise.all(down)).flat();
  }
}
