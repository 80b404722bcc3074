import { Body, Controller, Delete, Get, Param, Post, Put, Query } from '@nestjs/common';
import { z } from 'zod';
import { pageSchema } from '../../domain/page.js';
import { Name, Timestamp } from '../../domain/scalars.js';
import { TenantQuery } from '../../domain/tenancy.js';
import { type Caller, Vault, requireOperator, tenantFor } from '../../kernel/index.js';
import { Who } from '../shared/auth.js';
import { Operation, dto, parseOrRefuse } from '../shared/dto.js';

class TenantQueryDto extends dto(TenantQuery) {}
class SecretValueDto extends dto(z.strictObject({ value: z.string().trim().min(1).max(65_536) })) {}
class SecretPageDto extends dto(pageSchema(z.object({ name: z.string(), updated_at: Timestamp }))) {}
class RotationDto extends dto(z.object({ resealed: z.int(), unreadable: z.array(z.string()) })) {}

@Controller('v1')
export class SecretsController {
  constructor(private readonly vault: Vault) {}

  @Get('secrets')
  @Operation('List the names in the tenant’s vault', SecretPageDto)
  async list(@Who() caller: Caller, @Query() { tenant }: TenantQueryDto) {
    return { data: await this.vault.list(tenantFor(caller, tenant)), next_cursor: null };
  }

  @Put('secrets/:name')
  @Operation('Set a secret. It cannot be read back')
  put(
    @Who() caller: Caller,
    @Param('name') name: string,
    @Query() { tenant }: TenantQueryDto,
    @Body() { value }: SecretValueDto,
  ) {
    return this.vault.put(caller, tenantFor(caller, tenant), parseOrRefuse(Name, name, 'name'), value);
  }

  @Delete('secrets/:name')
  @Operation('Delete a secret')
  remove(@Who() caller: Caller, @Param('name') name: string, @Query() { tenant }: TenantQueryDto) {
    return this.vault.remove(caller, tenantFor(caller, tenant), parseOrRefuse(Name, name, 'name'));
  }

  @Post('vault/rotate')
  @Operation('Seal every tenant’s secrets with the newest vault key', RotationDto)
  rotate(@Who() caller: Caller) {
    requireOperator(caller);
    return this.vault.rotate(caller);
  }
}
