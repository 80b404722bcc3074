import { Body, Controller, Delete, Get, HttpCode, Param, Post, Put, Query } from '@nestjs/common';
import { ApiNoContentResponse, ApiOkResponse, ApiOperation } from '@nestjs/swagger';
import { z } from 'zod';
import { pageSchema } from '../../domain/page.js';
import { Name, Timestamp } from '../../domain/scalars.js';
import { TenantQuery } from '../../domain/tenancy.js';
import { type Caller, requireOperator, tenantFor } from '../../tenants/caller.js';
import { Who } from '../auth.js';
import { Backend } from '../backend.js';
import { dto } from '../dto.js';
import { parseOrRefuse } from '../validation.js';

class TenantQueryDto extends dto(TenantQuery) {}
class SecretValueDto extends dto(z.strictObject({ value: z.string().trim().min(1).max(65_536) })) {}
class SecretPageDto extends dto(pageSchema(z.object({ name: z.string(), updated_at: Timestamp }))) {}
class RotationDto extends dto(z.object({ resealed: z.int(), unreadable: z.array(z.string()) })) {}

@Controller('v1')
export class SecretsController {
  constructor(private readonly backend: Backend) {}

  @Get('secrets')
  @ApiOperation({ summary: 'List the names in the tenant’s vault' })
  @ApiOkResponse({ type: SecretPageDto })
  async list(@Who() caller: Caller, @Query() { tenant }: TenantQueryDto) {
    return { data: await this.backend.services.vault.list(tenantFor(caller, tenant)), next_cursor: null };
  }

  @Put('secrets/:name')
  @HttpCode(204)
  @ApiOperation({ summary: 'Set a secret. It cannot be read back' })
  @ApiNoContentResponse()
  put(
    @Who() caller: Caller,
    @Param('name') name: string,
    @Query() { tenant }: TenantQueryDto,
    @Body() { value }: SecretValueDto,
  ) {
    return this.backend.services.vault.put(
      caller,
      tenantFor(caller, tenant),
      parseOrRefuse(Name, name, 'name'),
      value,
    );
  }

  @Delete('secrets/:name')
  @HttpCode(204)
  @ApiOperation({ summary: 'Delete a secret' })
  @ApiNoContentResponse()
  remove(@Who() caller: Caller, @Param('name') name: string, @Query() { tenant }: TenantQueryDto) {
    return this.backend.services.vault.remove(
      caller,
      tenantFor(caller, tenant),
      parseOrRefuse(Name, name, 'name'),
    );
  }

  @Post('vault/rotate')
  @HttpCode(200)
  @ApiOperation({ summary: 'Seal every tenant’s secrets with the newest vault key' })
  @ApiOkResponse({ type: RotationDto })
  rotate(@Who() caller: Caller) {
    requireOperator(caller);
    return this.backend.services.vault.rotate(caller);
  }
}
