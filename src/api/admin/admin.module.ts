import { Module } from '@nestjs/common';
import { AdminController } from './admin.controller.js';
import { SecretsController } from './secrets.controller.js';

@Module({ controllers: [AdminController, SecretsController] })
export class AdminModule {}
