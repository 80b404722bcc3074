import { Controller, Get } from '@nestjs/common';
import { ApiOkResponse, ApiOperation } from '@nestjs/swagger';
import { Public } from '../http/shared/auth.js';
import { configSchema } from './config/json-schema.js';

@Controller()
export class SchemaController {
  #schema: object | undefined;

  // Editors send no key, and the schema says nothing of this service's own config.
  @Get('perdure.schema.json')
  @Public()
  @ApiOperation({ summary: 'Get the JSON Schema of `perdure.yaml`, for editors' })
  @ApiOkResponse({ schema: { type: 'object' } })
  schema(): object {
    return (this.#schema ??= configSchema());
  }
}
