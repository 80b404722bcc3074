import { Body, Controller, Delete, Get, Param, Post, Query } from '@nestjs/common';
import { ApiCreatedResponse, ApiOkResponse, ApiOperation } from '@nestjs/swagger';
import { z } from 'zod';
import { pageSchema } from '../../domain/page.js';
import { ApiKey, AuditEntry, AuditQuery, KeyQuery, NewKey, Usage, UsageQuery } from '../../domain/tenancy.js';
import { listAudit } from '../../tenants/audit.js';
import type { Caller } from '../../tenants/caller.js';
import { createKey, listKeys, revokeKey } from '../../tenants/keys.js';
import { listUsage } from '../../tenants/usage.js';
import { Needs, Who } from '../auth.js';
import { Backend } from '../backend.js';
import { dto } from '../dto.js';

class NewKeyDto extends dto(NewKey) {}
class KeyDto extends dto(ApiKey) {}
class CreatedKeyDto extends dto(ApiKey.extend({ key: z.string().describe('Shown only this once') })) {}
class KeyQueryDto extends dto(KeyQuery) {}
class KeyPageDto extends dto(pageSchema(ApiKey)) {}
class AuditQueryDto extends dto(AuditQuery) {}
class AuditPageDto extends dto(pageSchema(AuditEntry)) {}
class UsageQueryDto extends dto(UsageQuery) {}
class UsagePageDto extends dto(pageSchema(Usage)) {}

@Controller('v1')
export class AdminController {
  constructor(private readonly backend: Backend) {}

  @Post('keys')
  @ApiOperation({ summary: 'Make an API key' })
  @ApiCreatedResponse({ type: CreatedKeyDto })
  createKey(@Who() caller: Caller, @Body() body: NewKeyDto) {
    return createKey(this.backend.services.store, caller, body);
  }

  @Get('keys')
  @ApiOperation({ summary: 'List API keys' })
  @ApiOkResponse({ type: KeyPageDto })
  keys(@Who() caller: Caller, @Query() query: KeyQueryDto) {
    return listKeys(this.backend.services.store.db, caller, query);
  }

  @Delete('keys/:id')
  @ApiOperation({ summary: 'Revoke an API key' })
  @ApiOkResponse({ type: KeyDto })
  revokeKey(@Who() caller: Caller, @Param('id') id: string) {
    return revokeKey(this.backend.services.store, caller, id);
  }

  @Get('audit')
  @ApiOperation({ summary: 'List the audit trail, newest first' })
  @ApiOkResponse({ type: AuditPageDto })
  audit(@Who() caller: Caller, @Query() query: AuditQueryDto) {
    return listAudit(this.backend.services.store.db, caller, query);
  }

  @Get('usage')
  @Needs('read')
  @ApiOperation({ summary: 'List usage by day, tenant, agent and model' })
  @ApiOkResponse({ type: UsagePageDto })
  usage(@Who() caller: Caller, @Query() query: UsageQueryDto) {
    return listUsage(this.backend.services.store.db, caller, query);
  }
}
