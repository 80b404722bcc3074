import { setTimeout as sleep } from 'node:timers/promises';
import { Body, Controller, Delete, Get, Param, Post, Query, Res } from '@nestjs/common';
import { ApiOkResponse } from '@nestjs/swagger';
import type { FastifyReply } from 'fastify';
import {
  Backtest,
  BacktestEstimate,
  BacktestInfo,
  BacktestListQuery,
  BacktestQuery,
  NewBacktest,
} from '../../domain/backtest.js';
import { pageSchema } from '../../domain/page.js';
import { Needs, Who } from '../../http/shared/auth.js';
import { IdempotencyKey, Operation, dto } from '../../http/shared/dto.js';
import { HeldRequests } from '../../http/shared/streams.js';
import type { Caller } from '../../kernel/index.js';
import { Store } from '../../platform/store/store.js';
import { Backtests, findBacktest } from './backtests.js';
import { listBacktests, listTrials, summarize } from './report.js';

const LOOK_EVERY_MS = 250;

class NewBacktestDto extends dto(NewBacktest) {}
class BacktestQueryDto extends dto(BacktestQuery) {}
class BacktestListQueryDto extends dto(BacktestListQuery) {}
class BacktestDto extends dto(Backtest) {}
class BacktestInfoDto extends dto(BacktestInfo) {}
class BacktestEstimateDto extends dto(BacktestEstimate) {}
class BacktestPageDto extends dto(pageSchema(BacktestInfo)) {}

@Controller('v1/backtests')
export class BacktestsController {
  constructor(
    private readonly store: Store,
    private readonly held: HeldRequests,
    private readonly backtests: Backtests,
  ) {}

  @Post()
  @Needs('submit', { dedupesItself: true })
  @Operation('Rehearse past runs under a changed agent, and compare', BacktestInfoDto, 202)
  @ApiOkResponse({ type: BacktestEstimateDto, description: 'With `dry_run`' })
  async start(
    @Who() caller: Caller,
    @Body() body: NewBacktestDto,
    @IdempotencyKey() key: string | undefined,
    @Res({ passthrough: true }) reply: FastifyReply,
  ) {
    if (!body.dry_run) return this.#summarize(caller, await this.backtests.start(caller, body, key));
    const estimate = await this.backtests.estimate(caller, body);
    void reply.status(200);
    return estimate;
  }

  @Get()
  @Needs('read')
  @Operation('List backtests, newest first', BacktestPageDto)
  list(@Who() { tenant }: Caller, @Query() query: BacktestListQueryDto) {
    return listBacktests(this.store.db, tenant, query);
  }

  @Get(':id')
  @Needs('read')
  @Operation('Get a backtest’s report so far, or wait for its end', BacktestDto)
  async get(
    @Who() caller: Caller,
    @Param('id') id: string,
    @Query() query: BacktestQueryDto,
    @Res({ passthrough: true }) reply: FastifyReply,
  ): Promise<Backtest> {
    const { db } = this.store;
    const [signal, deadline] = [this.held.signalFor(reply), Date.now() + query.wait * 1000];
    const isLive = async () => (await findBacktest(db, caller.tenant, id)).ended_at === null;
    while (Date.now() < deadline && !signal.aborted && (await isLive()))
      await sleep(LOOK_EVERY_MS, undefined, { signal }).catch(() => undefined);
    return { ...(await this.#summarize(caller, id)), ...(await listTrials(db, id, query)) };
  }

  @Post(':id/cancel')
  @Needs('submit')
  @Operation('Cancel a backtest, keeping what it has found', BacktestInfoDto, 202)
  async cancel(@Who() caller: Caller, @Param('id') id: string) {
    await this.backtests.cancel(caller, id);
    return this.#summarize(caller, id);
  }

  @Delete(':id')
  @Needs('submit')
  @Operation('Delete a backtest that has ended, with its rehearsals')
  delete(@Who() caller: Caller, @Param('id') id: string) {
    return this.backtests.delete(caller, id);
  }

  async #summarize({ tenant }: Caller, id: string): Promise<BacktestInfo> {
    return summarize(this.store.db, await findBacktest(this.store.db, tenant, id));
  }
}
