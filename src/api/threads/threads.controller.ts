import { Body, Controller, Delete, Get, HttpCode, Param, Patch, Post, Put, Query } from '@nestjs/common';
import { ApiCreatedResponse, ApiOkResponse, ApiOperation } from '@nestjs/swagger';
import { z } from 'zod';
import { Mode } from '../../domain/environment.js';
import { pageSchema } from '../../domain/page.js';
import { RunQuery } from '../../domain/run.js';
import {
  ForkRequest,
  NewThread,
  StateChange,
  Thread,
  ThreadMessage,
  ThreadQuery,
} from '../../domain/thread.js';
import { UndoRequest } from '../../domain/workspace.js';
import type { Caller } from '../../tenants/caller.js';
import { deleteThread } from '../../threads/delete.js';
import { createThread, forkThread } from '../../threads/lifecycle.js';
import { getThread, listMessages, listThreads } from '../../threads/read.js';
import { changeState } from '../../threads/state.js';
import { changeMode, undoFiles } from '../../threads/steer.js';
import { Needs, Who } from '../auth.js';
import { Backend } from '../backend.js';
import { dto } from '../dto.js';

class ThreadDto extends dto(Thread) {}
class ThreadPageDto extends dto(pageSchema(Thread)) {}
class ThreadQueryDto extends dto(ThreadQuery) {}
class ThreadMessagePageDto extends dto(pageSchema(ThreadMessage)) {}
class ThreadMessageQueryDto extends dto(RunQuery.pick({ limit: true, cursor: true })) {}
class NewThreadDto extends dto(NewThread) {}
class ForkRequestDto extends dto(ForkRequest) {}
class StateChangeDto extends dto(StateChange) {}
class UndoRequestDto extends dto(UndoRequest) {}
class ModeChangeDto extends dto(z.strictObject({ mode: Mode })) {}

@Controller('v1/threads')
export class ThreadsController {
  constructor(private readonly backend: Backend) {}

  @Get()
  @Needs('read')
  @ApiOperation({ summary: 'List threads, newest first' })
  @ApiOkResponse({ type: ThreadPageDto })
  list(@Who() caller: Caller, @Query() query: ThreadQueryDto) {
    return listThreads(this.backend.services.store.db, caller.tenant, query);
  }

  @Post()
  @Needs('submit')
  @ApiOperation({ summary: 'Make an empty thread, to give it a state before its first run' })
  @ApiCreatedResponse({ type: ThreadDto })
  async create(@Who() caller: Caller, @Body() body: NewThreadDto) {
    return this.get(caller, (await createThread(this.backend.services.store.db, caller.tenant, body)).id);
  }

  @Get(':id')
  @Needs('read')
  @ApiOperation({ summary: 'Get a thread' })
  @ApiOkResponse({ type: ThreadDto })
  get(@Who() caller: Caller, @Param('id') id: string) {
    return getThread(this.backend.services.store.db, caller.tenant, id);
  }

  @Get(':id/messages')
  @Needs('read')
  @ApiOperation({ summary: 'Read a thread’s inputs and answers, oldest first' })
  @ApiOkResponse({ type: ThreadMessagePageDto })
  messages(@Who() caller: Caller, @Param('id') id: string, @Query() query: ThreadMessageQueryDto) {
    return listMessages(this.backend.services.store.db, caller.tenant, id, query);
  }

  @Delete(':id')
  @Needs('admin')
  @HttpCode(204)
  @ApiOperation({ summary: 'Delete a thread with its runs' })
  delete(@Who() caller: Caller, @Param('id') id: string) {
    return deleteThread(this.backend.services, caller, id);
  }

  @Post(':id/fork')
  @Needs('submit')
  @ApiOperation({ summary: 'Make a new thread with this one’s transcript, files and state' })
  @ApiCreatedResponse({ type: ThreadDto })
  async fork(@Who() caller: Caller, @Param('id') id: string, @Body() body: ForkRequestDto) {
    return this.get(caller, await forkThread(this.backend.services, caller, id, body.run_id));
  }

  @Put(':id/state')
  @Needs('submit')
  @ApiOperation({ summary: 'Replace the thread’s state' })
  @ApiOkResponse({ type: ThreadDto })
  replaceState(@Who() caller: Caller, @Param('id') id: string, @Body() body: StateChangeDto) {
    return this.#changeState(caller, id, { ...body, merges: false });
  }

  @Patch(':id/state')
  @Needs('submit')
  @ApiOperation({ summary: 'Merge into the thread’s state; a null removes its key' })
  @ApiOkResponse({ type: ThreadDto })
  mergeState(@Who() caller: Caller, @Param('id') id: string, @Body() body: StateChangeDto) {
    return this.#changeState(caller, id, { ...body, merges: true });
  }

  #changeState({ tenant }: Caller, id: string, change: StateChange & { merges: boolean }) {
    return this.backend.services.store.transact(async (tx) => {
      await changeState(tx, tenant, id, change);
      return getThread(tx.db, tenant, id);
    });
  }

  @Post(':id/undo')
  @Needs('submit')
  @HttpCode(200)
  @ApiOperation({ summary: 'Put the thread’s files back to a step, for its next run' })
  @ApiOkResponse({ type: ThreadDto })
  async undo(@Who() caller: Caller, @Param('id') id: string, @Body() body: UndoRequestDto) {
    await undoFiles(this.backend.services, caller, id, body);
    return this.get(caller, id);
  }

  @Post(':id/mode')
  @Needs('submit')
  @HttpCode(200)
  @ApiOperation({ summary: 'Change the mode of the thread, and of its live run' })
  @ApiOkResponse({ type: ThreadDto })
  async mode(@Who() caller: Caller, @Param('id') id: string, @Body() { mode }: ModeChangeDto) {
    await changeMode(this.backend.services, caller, id, mode);
    return this.get(caller, id);
  }
}
