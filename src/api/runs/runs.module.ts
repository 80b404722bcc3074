import { Module } from '@nestjs/common';
import { JournalController } from './journal.controller.js';
import { RunsController } from './runs.controller.js';

@Module({ controllers: [RunsController, JournalController] })
export class RunsModule {}
