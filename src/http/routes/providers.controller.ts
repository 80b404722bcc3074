import { Body, Controller, Get, Post } from '@nestjs/common';
import { z } from 'zod';
import { Overrides } from '../../domain/definition.js';
import { pageSchema } from '../../domain/page.js';
import { type Caller, LiveConfig, requireOperator } from '../../kernel/index.js';
import { ProbeResult, ProviderInfo, listProviders, probeModels } from '../../platform/models/listing.js';
import { Who } from '../shared/auth.js';
import { Operation, dto } from '../shared/dto.js';

class ProviderPageDto extends dto(pageSchema(ProviderInfo)) {}
class ProbeRequestDto extends dto(z.strictObject({ model: Overrides.shape.model })) {}
class ProbePageDto extends dto(pageSchema(ProbeResult)) {}

@Controller('v1/providers')
export class ProvidersController {
  constructor(private readonly live: LiveConfig) {}

  @Get()
  @Operation('List the providers, with the models that the config names', ProviderPageDto)
  list() {
    return { data: listProviders(this.live.current), next_cursor: null };
  }

  @Post('probe')
  @Operation('Make one small call to a model, or to each that the config names', ProbePageDto)
  async probe(@Who() caller: Caller, @Body() { model }: ProbeRequestDto) {
    // It spends money outside every budget and quota.
    requireOperator(caller);
    return { data: await probeModels(this.live.current, model), next_cursor: null };
  }
}
