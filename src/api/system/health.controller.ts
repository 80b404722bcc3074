import { Controller, Get, Query, Res } from '@nestjs/common';
import { ApiOkResponse, ApiOperation, ApiProduces } from '@nestjs/swagger';
import type { FastifyReply } from 'fastify';
import { z } from 'zod';
import { Refusal } from '../../domain/refusal.js';
import { DEFAULT_TENANT } from '../../domain/tenancy.js';
import type { Caller } from '../../tenants/caller.js';
import { Needs, Public, Who } from '../auth.js';
import { Backend } from '../backend.js';
import { dto } from '../dto.js';

class HealthDto extends dto(z.object({ status: z.string() })) {}

class ReadyQueryDto extends dto(
  z.object({ exclude: z.string().default('').describe('Parts to leave out, such as `temporal,blobs`') }),
) {}

@Controller()
export class HealthController {
  constructor(private readonly backend: Backend) {}

  @Get('healthz')
  @Public()
  @ApiOperation({ summary: 'Whether the process is up' })
  @ApiOkResponse({ type: HealthDto })
  health() {
    return { status: 'ok' };
  }

  @Get('readyz')
  @Public()
  @ApiOperation({ summary: 'Whether runs can be served' })
  @ApiOkResponse({ type: HealthDto })
  async ready(@Query() { exclude }: ReadyQueryDto) {
    const down = (await this.backend.whatIsDown()).filter((part) => !exclude.split(',').includes(part));
    if (down.length === 0) return { status: 'ready' };
    throw new Refusal(
      'not_ready',
      `Not ready: ${down.join(', ')}.`,
      down.map((field) => ({ field, message: 'not ready' })),
    );
  }

  @Get('metrics')
  @Needs('read')
  @ApiOperation({ summary: 'Metrics for Prometheus; for keys of the tenant `default`' })
  @ApiProduces('text/plain')
  @ApiOkResponse({ type: String })
  async metrics(@Who() { tenant }: Caller, @Res() reply: FastifyReply) {
    if (tenant !== DEFAULT_TENANT)
      throw new Refusal('forbidden', `This needs a key of the tenant "${DEFAULT_TENANT}".`);
    const { services, role } = this.backend;
    const { metrics } = services.telemetry;
    await reply
      .type(metrics.registry.contentType)
      .send(await metrics.render(role === 'worker' ? undefined : services.store.db));
  }
}
