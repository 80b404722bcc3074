import { Body, Controller, Delete, Get, HttpCode, Param, Post, Query, Req } from '@nestjs/common';
import {
  ApiAcceptedResponse,
  ApiBody,
  ApiCreatedResponse,
  ApiNoContentResponse,
  ApiOkResponse,
  ApiOperation,
} from '@nestjs/swagger';
import type { FastifyRequest } from 'fastify';
import { z } from 'zod';
import { pageSchema } from '../../domain/page.js';
import { Delivery, DeliveryQuery, NewWebhook, Webhook } from '../../domain/webhook.js';
import type { Caller } from '../../tenants/caller.js';
import {
  createWebhook,
  deleteWebhook,
  listDeliveries,
  listWebhooks,
  redeliver,
} from '../../webhooks/manage.js';
import { receive } from '../../webhooks/trigger.js';
import { Signed, Who } from '../auth.js';
import { Backend } from '../backend.js';
import { dto } from '../dto.js';

class NewWebhookDto extends dto(NewWebhook) {}
class WebhookDto extends dto(Webhook) {}
class WebhookPageDto extends dto(pageSchema(Webhook)) {}
class DeliveryQueryDto extends dto(DeliveryQuery) {}
class DeliveryDto extends dto(Delivery) {}
class DeliveryPageDto extends dto(pageSchema(Delivery)) {}
class TriggeredDto extends dto(
  z.object({ run_id: z.string().nullable().describe('Null if `when` does not hold') }),
) {}

@Controller('v1')
export class WebhooksController {
  constructor(private readonly backend: Backend) {}

  @Post('webhooks')
  @ApiOperation({ summary: 'Have this tenant’s events sent to a URL' })
  @ApiCreatedResponse({ type: WebhookDto })
  create(@Who() caller: Caller, @Body() body: NewWebhookDto) {
    return createWebhook(this.backend.services, caller, body);
  }

  @Get('webhooks')
  @ApiOperation({ summary: 'List this tenant’s webhooks' })
  @ApiOkResponse({ type: WebhookPageDto })
  list(@Who() { tenant }: Caller) {
    return listWebhooks(this.backend.services.store.db, tenant);
  }

  @Delete('webhooks/:id')
  @HttpCode(204)
  @ApiOperation({ summary: 'Delete a webhook' })
  @ApiNoContentResponse()
  delete(@Who() caller: Caller, @Param('id') id: string) {
    return deleteWebhook(this.backend.services, caller, id);
  }

  @Get('deliveries')
  @ApiOperation({ summary: 'The log of webhook deliveries, newest first' })
  @ApiOkResponse({ type: DeliveryPageDto })
  deliveries(@Who() caller: Caller, @Query() query: DeliveryQueryDto) {
    return listDeliveries(this.backend.services.store.db, caller, query);
  }

  @Post('deliveries/:id/retry')
  @HttpCode(202)
  @ApiOperation({ summary: 'Send a delivery again' })
  @ApiAcceptedResponse({ type: DeliveryDto })
  retry(@Who() caller: Caller, @Param('id') id: string) {
    return redeliver(this.backend.services, caller, id);
  }

  @Post('triggers/:name')
  @Signed()
  @HttpCode(202)
  @ApiOperation({ summary: 'Start a run by a signed request, once for each delivery' })
  @ApiBody({ description: 'The sender’s event, as the bytes that it signed', schema: {} })
  @ApiAcceptedResponse({ type: TriggeredDto })
  async trigger(@Param('name') name: string, @Req() { headers, body }: FastifyRequest) {
    return {
      run_id: await receive(this.backend.services, name, {
        headers,
        body: Buffer.isBuffer(body) ? body : Buffer.alloc(0),
      }),
    };
  }
}
