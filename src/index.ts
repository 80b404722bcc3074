export { z } from 'zod';
export { type Middleware, defineMiddleware } from './middleware/middleware.js';
export { type CallContext, OutcomeUnknown, type Tool, defineTool } from './tools/tool.js';
