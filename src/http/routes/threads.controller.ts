import { Body, Controller, Delete, Get, HttpCode, Param, Patch, Post, Put, Query } from '@nestjs/common';
import { ApiOperation } from '@nestjs/swagger';
import { z } from 'zod';
import { Mode } from '../../domain/environment.js';
import { mapPage, pageSchema } from '../../domain/page.js';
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
import {
  type Caller,
  changeMode,
  changeState,
  createThread,
  deleteThread,
  forkThread,
  getThread,
  listMessages,
  listThreads,
  showThread,
  showThreadMessage,
  undoFiles,
} from '../../kernel/index.js';
import { Store } from '../../platform/store/store.js';
import { Workspaces } from '../../platform/workspace/workspaces.js';
import { Needs, Who } from '../shared/auth.js';
import { Operation, dto } from '../shared/dto.js';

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
  constructor(
    private readonly store: Store,
    private readonly workspaces: Workspaces,
  ) {}

  @Get()
  @Needs('read', { token: 'filtered' })
  @Operation('List threads, newest first', ThreadPageDto)
  async list(@Who() caller: Caller, @Query() query: ThreadQueryDto) {
    const page = await listThreads(this.store.db, caller.tenant, query, caller.token);
    return mapPage(page, (thread) => showThread(caller, thread));
  }

  @Post()
  @Needs('submit')
  @Operation('Make an empty thread, to give it a state before its first run', ThreadDto, 201)
  async create(@Who() caller: Caller, @Body() body: NewThreadDto) {
    return this.get(caller, (await createThread(this.store.db, caller.tenant, body)).id);
  }

  @Get(':id')
  @Needs('read', { token: 'thread' })
  @Operation('Get a thread', ThreadDto)
  async get(@Who() caller: Caller, @Param('id') id: string) {
    return showThread(caller, await getThread(this.store.db, caller.tenant, id));
  }

  @Get(':id/messages')
  @Needs('read', { token: 'thread' })
  @Operation('Read a thread’s inputs and answers, oldest first', ThreadMessagePageDto)
  async messages(@Who() caller: Caller, @Param('id') id: string, @Query() query: ThreadMessageQueryDto) {
    const page = await listMessages(this.store.db, caller.tenant, id, query);
    return mapPage(page, (message) => showThreadMessage(caller, message));
  }

  @Delete(':id')
  @Needs('admin')
  @HttpCode(204)
  @ApiOperation({ summary: 'Delete a thread with its runs' })
  delete(@Who() caller: Caller, @Param('id') id: string) {
    return deleteThread(this.store, this.workspaces, caller, id);
  }

  @Post(':id/fork')
  @Needs('submit')
  @Operation('Make a new thread with this one’s transcript, files and state', ThreadDto, 201)
  async fork(@Who() caller: Caller, @Param('id') id: string, @Body() body: ForkRequestDto) {
    return this.get(caller, await forkThread(this.store, caller, id, body.run_id));
  }

  @Put(':id/state')
  @Needs('submit')
  @Operation('Replace the thread’s state', ThreadDto)
  replaceState(@Who() caller: Caller, @Param('id') id: string, @Body() body: StateChangeDto) {
    return this.#changeState(caller, id, { ...body, merges: false });
  }

  @Patch(':id/state')
  @Needs('submit')
  @Operation('Merge into the thread’s state; a null removes its key', ThreadDto)
  mergeState(@Who() caller: Caller, @Param('id') id: string, @Body() body: StateChangeDto) {
    return this.#changeState(caller, id, { ...body, merges: true });
  }

  #changeState({ tenant }: Caller, id: string, change: StateChange & { merges: boolean }) {
    return this.store.transact(async (tx) => {
      await changeState(tx, tenant, id, change);
      return getThread(tx.db, tenant, id);
    });
  }

  @Post(':id/undo')
  @Needs('submit')
  @Operation('Put the thread’s files back to a step, for its next run', ThreadDto)
  async undo(@Who() caller: Caller, @Param('id') id: string, @Body() body: UndoRequestDto) {
    await undoFiles(this.store, caller, id, body);
    return this.get(caller, id);
  }

  @Post(':id/mode')
  @Needs('submit')
  @Operation('Change the mode of the thread, and of its live run', ThreadDto)
  async mode(@Who() caller: Caller, @Param('id') id: string, @Body() { mode }: ModeChangeDto) {
    await changeMode(this.store, caller, id, mode);
    return this.get(caller, id);
  }
}
