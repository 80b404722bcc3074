import { Module } from '@nestjs/common';
import { JournalController } from './journal.controller.js';
import { ReplaysController } from './replays.controller.js';
import { RunsController } from './runs.controller.js';

@Module({ controllers: [ReplaysController, RunsController, JournalController] })
export class RunsModule {}
