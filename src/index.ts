export { z } from 'zod';
export { type CallContext, OutcomeUnknown, type Tool, defineTool } from './tools/tool.js';
