import { Controller, Get, Query } from '@nestjs/common';
import { FailureGroup, FailureQuery } from '../../domain/failures.js';
import { pageSchema } from '../../domain/page.js';
import { Needs, Who } from '../../http/shared/auth.js';
import { Operation, dto } from '../../http/shared/dto.js';
import type { Caller } from '../../kernel/index.js';
import { Store } from '../../platform/store/store.js';
import { listFailures } from './groups.js';

class FailureQueryDto extends dto(FailureQuery) {}
class FailurePageDto extends dto(pageSchema(FailureGroup)) {}

@Controller('v1/failures')
export class FailuresController {
  constructor(private readonly store: Store) {}

  @Get()
  @Needs('read')
  @Operation('List failed runs and failed calls in groups, the one with the most runs first', FailurePageDto)
  list(@Who() { tenant }: Caller, @Query() query: FailureQueryDto) {
    return listFailures(this.store, tenant, query);
  }
}
