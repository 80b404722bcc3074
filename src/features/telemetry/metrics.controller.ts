import { Controller, Get, Res } from '@nestjs/common';
import { ApiOkResponse, ApiOperation, ApiProduces, ApiTags } from '@nestjs/swagger';
import type { FastifyReply } from 'fastify';
import { Refusal } from '../../domain/refusal.js';
import { DEFAULT_TENANT } from '../../domain/tenancy.js';
import { Needs, Who } from '../../http/shared/auth.js';
import type { Caller } from '../../kernel/index.js';
import { ThisProcess } from '../../platform/service/process.js';
import { Store } from '../../platform/store/store.js';
import { Telemetry } from './telemetry.js';

@Controller()
@ApiTags('Health')
export class MetricsController {
  constructor(
    private readonly telemetry: Telemetry,
    private readonly store: Store,
    private readonly process: ThisProcess,
  ) {}

  @Get('metrics')
  @Needs('read')
  @ApiOperation({
    operationId: 'HealthController_metrics',
    summary: 'Metrics for Prometheus; for keys of the tenant `default`',
  })
  @ApiProduces('text/plain')
  @ApiOkResponse({ type: String })
  async metrics(@Who() { tenant }: Caller, @Res() reply: FastifyReply) {
    if (tenant !== DEFAULT_TENANT)
      throw new Refusal('forbidden', `This needs a key of the tenant "${DEFAULT_TENANT}".`);
    const { metrics } = this.telemetry;
    const db = this.process.role === 'worker' ? undefined : this.store.db;
    await reply.type(metrics.registry.contentType).send(await metrics.render(db));
  }
}
