import { Body, Controller, Delete, Get, Param, Post, Query } from '@nestjs/common';
import { z } from 'zod';
import { pageSchema } from '../../domain/page.js';
import { ApiKey, AuditEntry, AuditQuery, KeyQuery, NewKey, Usage, UsageQuery } from '../../domain/tenancy.js';
import { type Caller, createKey, listAudit, listKeys, listUsage, revokeKey } from '../../kernel/index.js';
import { Store } from '../../platform/store/store.js';
import { Needs, Who } from '../shared/auth.js';
import { Operation, dto } from '../shared/dto.js';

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
  constructor(private readonly store: Store) {}

  @Post('keys')
  @Operation('Make an API key', CreatedKeyDto, 201)
  createKey(@Who() caller: Caller, @Body() body: NewKeyDto) {
    return createKey(this.store, caller, body);
  }

  @Get('keys')
  @Operation('List API keys', KeyPageDto)
  keys(@Who() caller: Caller, @Query() query: KeyQueryDto) {
    return listKeys(this.store.db, caller, query);
  }

  @Delete('keys/:id')
  @Operation('Revoke an API key', KeyDto)
  revokeKey(@Who() caller: Caller, @Param('id') id: string) {
    return revokeKey(this.store, caller, id);
  }

  @Get('audit')
  @Operation('List the audit trail, newest first', AuditPageDto)
  audit(@Who() caller: Caller, @Query() query: AuditQueryDto) {
    return listAudit(this.store.db, caller, query);
  }

  @Get('usage')
  @Needs('read')
  @Operation('List usage by day, tenant, agent and model', UsagePageDto)
  usage(@Who() caller: Caller, @Query() query: UsageQueryDto) {
    return listUsage(this.store.db, caller, query);
  }
}
