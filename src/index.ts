export { z } from 'zod';
export { type Middleware, defineMiddleware } from './middleware/middleware.js';
export { type CallContext, OutcomeUnknown, type Tool, ToolError, defineTool } from './tools/tool.js';
export { type CallOutcome, type Director, type Strategy, defineStrategy } from './strategies/strategy.js';
