import { Module } from '@nestjs/common';
import { AdminController } from './admin.controller.js';
import { SecretsController } from './secrets.controller.js';
import { SessionController } from './session.controller.js';

@Module({ controllers: [AdminController, SecretsController, SessionController] })
export class AdminModule {}
