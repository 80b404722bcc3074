import { Body, Controller, Get, Param, Post } from '@nestjs/common';
import { z } from 'zod';
import { NewSignal, SentSignal } from '../../domain/signal.js';
import { Needs, Who } from '../../http/shared/auth.js';
import { IdempotencyKey, Operation, dto } from '../../http/shared/dto.js';
import { type Caller, findRun, signalTokenOf } from '../../kernel/index.js';
import { Store } from '../../platform/store/store.js';
import { Signals } from './signals.js';

class NewSignalDto extends dto(NewSignal) {}
class SentSignalDto extends dto(SentSignal) {}
class SignalTokenDto extends dto(z.object({ token: z.string() })) {}

@Controller('v1')
export class SignalsController {
  constructor(
    private readonly store: Store,
    private readonly signals: Signals,
  ) {}

  @Post('signals')
  @Needs('submit', { dedupesItself: true })
  @Operation('Send a signal to every run that waits for it, now or later', SentSignalDto, 202)
  send(@Who() caller: Caller, @Body() body: NewSignalDto, @IdempotencyKey() key?: string) {
    return this.signals.send(caller, body, key);
  }

  @Get('runs/:id/signal-token')
  @Needs('submit')
  @Operation('Get the token with which this key can signal a run’s workflow through Temporal', SignalTokenDto)
  async token(@Who() { tenant, keyId }: Caller, @Param('id') id: string) {
    const run = await findRun(this.store.db, tenant, id);
    return { token: signalTokenOf(this.store, run.id, keyId) };
  }
}
