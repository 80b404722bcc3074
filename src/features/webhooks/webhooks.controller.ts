import { Body, Controller, Delete, Get, Param, Post, Query, Req } from '@nestjs/common';
import { ApiBody } from '@nestjs/swagger';
import type { FastifyRequest } from 'fastify';
import { z } from 'zod';
import { pageSchema } from '../../domain/page.js';
import { Delivery, DeliveryQuery, NewWebhook, Webhook } from '../../domain/webhook.js';
import { Signed, Who } from '../../http/shared/auth.js';
import { Operation, dto } from '../../http/shared/dto.js';
import type { Caller } from '../../kernel/index.js';
import { Store } from '../../platform/store/store.js';
import { Webhooks, listDeliveries, listWebhooks } from './manage.js';
import { Triggers } from './trigger.js';

class NewWebhookDto extends dto(NewWebhook) {}
class WebhookDto extends dto(Webhook) {}
class WebhookPageDto extends dto(pageSchema(Webhook)) {}
class DeliveryQueryDto extends dto(DeliveryQuery) {}
class DeliveryDto extends dto(Delivery) {}
class DeliveryPageDto extends dto(pageSchema(Delivery)) {}
class TriggeredDto extends dto(
  z.object({
    run_id: z.string().nullable().describe('Null if the trigger sends a signal, or if `when` does not hold'),
    signal_id: z.string().optional(),
  }),
) {}

@Controller('v1')
export class WebhooksController {
  constructor(
    private readonly store: Store,
    private readonly webhooks: Webhooks,
    private readonly triggers: Triggers,
  ) {}

  @Post('webhooks')
  @Operation('Have this tenant’s events sent to a URL', WebhookDto, 201)
  create(@Who() caller: Caller, @Body() body: NewWebhookDto) {
    return this.webhooks.create(caller, body);
  }

  @Get('webhooks')
  @Operation('List this tenant’s webhooks', WebhookPageDto)
  list(@Who() { tenant }: Caller) {
    return listWebhooks(this.store.db, tenant);
  }

  @Delete('webhooks/:id')
  @Operation('Delete a webhook')
  delete(@Who() caller: Caller, @Param('id') id: string) {
    return this.webhooks.delete(caller, id);
  }

  @Get('deliveries')
  @Operation('The log of webhook deliveries, newest first', DeliveryPageDto)
  deliveries(@Who() caller: Caller, @Query() query: DeliveryQueryDto) {
    return listDeliveries(this.store.db, caller, query);
  }

  @Post('deliveries/:id/retry')
  @Operation('Send a delivery again', DeliveryDto, 202)
  retry(@Who() caller: Caller, @Param('id') id: string) {
    return this.webhooks.redeliver(caller, id);
  }

  @Post('triggers/:name')
  @Signed()
  @Operation('Start a run or send a signal by a signed request, once for each delivery', TriggeredDto, 202)
  @ApiBody({ description: 'The sender’s event, as the bytes that it signed', schema: {} })
  trigger(@Param('name') name: string, @Req() { headers, body }: FastifyRequest) {
    return this.triggers.receive(name, { headers, body: Buffer.isBuffer(body) ? body : Buffer.alloc(0) });
  }
}
