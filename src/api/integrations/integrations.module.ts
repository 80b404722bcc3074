import { Module } from '@nestjs/common';
import { SchedulesController } from './schedules.controller.js';
import { WebhooksController } from './webhooks.controller.js';

@Module({ controllers: [SchedulesController, WebhooksController] })
export class IntegrationsModule {}
