import { Module } from '@nestjs/common';
import { A2aController } from './a2a/a2a.controller.js';
import { McpController } from './mcp/mcp.controller.js';
import { OpenAiController } from './openai/openai.controller.js';

@Module({ controllers: [OpenAiController, McpController, A2aController] })
export class ProtocolsModule {}
