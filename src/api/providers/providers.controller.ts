import { Body, Controller, Get, HttpCode, Post } from '@nestjs/common';
import { ApiOkResponse, ApiOperation } from '@nestjs/swagger';
import { z } from 'zod';
import { ProviderInfo, listProviders, probeModels } from '../../config/providers.js';
import { Overrides } from '../../domain/definition.js';
import { pageSchema } from '../../domain/page.js';
import { ProbeResult } from '../../models/probe.js';
import { Backend } from '../backend.js';
import { dto } from '../dto.js';
import { type Caller, requireOperator } from '../../tenants/caller.js';
import { Who } from '../auth.js';

class ProviderPageDto extends dto(pageSchema(ProviderInfo)) {}
class ProbeRequestDto extends dto(z.strictObject({ model: Overrides.shape.model })) {}
class ProbePageDto extends dto(pageSchema(ProbeResult)) {}

@Controller('v1/providers')
export class ProvidersController {
  constructor(private readonly backend: Backend) {}

  @Get()
  @ApiOperation({ summary: 'List the providers, with the models that the config names' })
  @ApiOkResponse({ type: ProviderPageDto })
  list() {
    return { data: listProviders(this.backend.services.config), next_cursor: null };
  }

  @Post('probe')
  @HttpCode(200)
  @ApiOperation({ summary: 'Make one small call to a model, or to each that the config names' })
  @ApiOkResponse({ type: ProbePageDto })
  async probe(@Who() caller: Caller, @Body() { model }: ProbeRequestDto) {
    // It spends money outside every budget and quota.
    requireOperator(caller);
    return { data: await probeModels(this.backend.services.config, model), next_cursor: null };
  }
}
