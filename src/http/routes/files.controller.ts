import { Controller, Get, Param, Query, Res } from '@nestjs/common';
import { ApiOkResponse, ApiOperation, ApiParam, ApiProduces } from '@nestjs/swagger';
import type { FastifyReply } from 'fastify';
import { mapPage, pageSchema } from '../../domain/page.js';
import {
  DiffQuery,
  FileChange,
  FileInfo,
  FileListQuery,
  FilePageQuery,
  StepQuery,
} from '../../domain/workspace.js';
import {
  type Caller,
  RunFiles,
  findRun,
  requireToolsShown,
  showFile,
  showFileChange,
} from '../../kernel/index.js';
import { Store } from '../../platform/store/store.js';
import { Needs, Who } from '../shared/auth.js';
import { Operation, dto } from '../shared/dto.js';

class StepQueryDto extends dto(StepQuery) {}
class FilePageQueryDto extends dto(FilePageQuery) {}
class FileListQueryDto extends dto(FileListQuery) {}
class DiffQueryDto extends dto(DiffQuery) {}
class FilePageDto extends dto(pageSchema(FileInfo)) {}
class DiffPageDto extends dto(pageSchema(FileChange)) {}

const Bytes = ApiOkResponse({ schema: { type: 'string', format: 'binary' } });

@Controller('v1/runs/:id')
export class FilesController {
  constructor(private readonly store: Store) {}

  @Get('files')
  @Needs('read', { token: 'run' })
  @Operation('List the workspace, at any depth', FilePageDto)
  async list(@Who() caller: Caller, @Param('id') id: string, @Query() query: FileListQueryDto) {
    const files = await this.#filesOf(caller, id, query.step);
    return mapPage(await files.list(query), (file) => showFile(caller, file));
  }

  @Get('files/*')
  @Needs('read', { token: 'run' })
  @ApiOperation({ summary: 'Download a file' })
  @ApiParam({ name: 'id', type: String })
  @ApiParam({ name: 'path', type: String })
  @ApiProduces('application/octet-stream')
  @Bytes
  async file(
    @Who() caller: Caller,
    @Param() params: { id: string; '*': string },
    @Query() { step }: StepQueryDto,
    @Res() reply: FastifyReply,
  ) {
    const { name, size, hash, bytes } = await (
      await this.#filesOf(caller, params.id, step)
    ).open(params['*'], step);
    await asDownload(reply, name)
      .type('application/octet-stream')
      .headers({ 'content-length': size, etag: `"${hash}"` })
      .send(bytes);
  }

  @Get('archive')
  @Needs('read', { token: 'run' })
  @ApiOperation({ summary: 'Download the workspace as a .tar.gz' })
  @ApiProduces('application/gzip')
  @Bytes
  async archive(
    @Who() caller: Caller,
    @Param('id') id: string,
    @Query() { step }: StepQueryDto,
    @Res() reply: FastifyReply,
  ) {
    const archive = await (await this.#filesOf(caller, id, step)).archive(step);
    await asDownload(reply, `${id}.tar.gz`).type('application/gzip').send(archive);
  }

  @Get('artifacts')
  @Needs('read', { token: 'run' })
  @Operation('List the files that the run has created or changed', FilePageDto)
  async artifacts(@Who() caller: Caller, @Param('id') id: string, @Query() query: FilePageQueryDto) {
    const files = await this.#filesOf(caller, id, query.step);
    return mapPage(await files.artifacts(query), (file) => showFile(caller, file));
  }

  @Get('diff')
  @Needs('read', { token: 'run' })
  @Operation('Compare the files at two steps', DiffPageDto)
  async diff(@Who() caller: Caller, @Param('id') id: string, @Query() query: DiffQueryDto) {
    requireToolsShown(caller);
    const files = await this.#filesOf(caller, id, query.step);
    return mapPage(await files.diff(query), (change) => showFileChange(caller, change));
  }

  /** A sub-agent's files, and those of an earlier step, show what single calls did. */
  async #filesOf(caller: Caller, id: string, step: number | undefined): Promise<RunFiles> {
    if (caller.token) {
      const { parent_run_id } = await findRun(this.store.db, caller.tenant, id);
      if (step !== undefined || parent_run_id !== null) requireToolsShown(caller);
    }
    return RunFiles.of(this.store, caller.tenant, id);
  }
}

/** An agent wrote it, so no browser may run it as a page of this service. */
function asDownload(reply: FastifyReply, name: string): FastifyReply {
  const encoded = Buffer.from(name)
    .toString('latin1')
    .replace(/[^\w.-]/g, (char) => `%${char.charCodeAt(0).toString(16).padStart(2, '0')}`);
  return reply.headers({
    'content-disposition': `attachment; filename="${name.replace(/[^\w.-]/g, '_')}"; filename*=UTF-8''${encoded}`,
    'content-security-policy': "sandbox; default-src 'none'",
    'x-content-type-options': 'nosniff',
  });
}
