import { Body, Controller, Get, HttpCode, Param, Post } from '@nestjs/common';
import { ApiOkResponse, ApiOperation } from '@nestjs/swagger';
import { z } from 'zod';
import { Mode } from '../../domain/environment.js';
import { Thread, UndoRequest } from '../../domain/workspace.js';
import type { Caller } from '../../tenants/caller.js';
import { changeMode, getThread, undoFiles } from '../../runs/threads.js';
import { Needs, Who } from '../auth.js';
import { Backend } from '../backend.js';
import { dto } from '../dto.js';

class ThreadDto extends dto(Thread) {}
class UndoRequestDto extends dto(UndoRequest) {}
class ModeChangeDto extends dto(z.strictObject({ mode: Mode })) {}

@Controller('v1/threads/:id')
export class ThreadsController {
  constructor(private readonly backend: Backend) {}

  @Get()
  @Needs('read')
  @ApiOperation({ summary: 'Get a thread' })
  @ApiOkResponse({ type: ThreadDto })
  get(@Who() caller: Caller, @Param('id') id: string) {
    return getThread(this.backend.services.store.db, caller.tenant, id);
  }

  @Post('undo')
  @Needs('submit')
  @HttpCode(200)
  @ApiOperation({ summary: 'Put the thread’s files back to a step, for its next run' })
  @ApiOkResponse({ type: ThreadDto })
  async undo(@Who() caller: Caller, @Param('id') id: string, @Body() body: UndoRequestDto) {
    await undoFiles(this.backend.services, caller, id, body);
    return this.get(caller, id);
  }

  @Post('mode')
  @Needs('submit')
  @HttpCode(200)
  @ApiOperation({ summary: 'Change the mode of the thread, and of its live run' })
  @ApiOkResponse({ type: ThreadDto })
  async mode(@Who() caller: Caller, @Param('id') id: string, @Body() { mode }: ModeChangeDto) {
    await changeMode(this.backend.services, caller, id, mode);
    return this.get(caller, id);
  }
}
