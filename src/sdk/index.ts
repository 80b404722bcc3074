export {
  /** The Zod that Perdure itself uses, for a tool's `parameters` and a strategy's `options`. */
  z,
} from 'zod';
export { type Agent, defineAgent } from './app/agent.js';
export { type Agents, type App, type AppOptions, createApp } from './app/app.js';
export { type Middleware, defineMiddleware } from '../domain/middleware.js';
export {
  type CallContext,
  type DeferrableCall,
  OutcomeUnknown,
  type PreviewContext,
  type Tool,
  ToolError,
  ToolUnavailable,
  defineTool,
} from '../domain/tool.js';
export { type CallOutcome, type Director, type Strategy, defineStrategy } from '../domain/strategy.js';
