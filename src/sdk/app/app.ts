import type { Answer } from '../../domain/app-protocol.js';
import type { Tool } from '../../domain/tool.js';
import type { Agent } from './agent.js';
import { answerFor } from './answer.js';
import { type Handlers, type Secret, handlersFor } from './handlers.js';

/** Agents by their names. */
export type Agents = Record<string, Agent>;

/** What `createApp` takes. */
export interface AppOptions<Own extends Agents = Agents> {
  agents?: Own;
  tools?: Record<string, Tool<unknown, unknown>>;
  /**
   * What the service signs its requests with: `whsec_…`, or the new and the old one while you change it. An app that
   * the service runs from a `path` needs none.
   */
  secret?: Secret;
}

/** Agents and tools that live in your own process. Make one with `createApp`. */
export interface App<Own extends Agents = Agents> extends Handlers {
  readonly agents: Own;
  /** Answers a request without HTTP or a signature, for the service and the testing kit. */
  readonly answer: Answer;
}

/**
 * Makes the handler through which the service reads these agents and calls these tools. Throws if one is not valid.
 * @example
 * export const app = createApp({ agents: { support }, tools: { refund }, secret: process.env.PERDURE_APP_SECRET });
 * createServer(app.listener).listen(3000);
 */
export function createApp<Own extends Agents>(options: AppOptions<Own>): App<Own> {
  const { agents = {} as Own, tools = {}, secret, ...others } = options;
  const [stray] = Object.keys(others);
  if (stray) throw new Error(`An app has only \`agents\`, \`tools\` and \`secret\`, and not "${stray}".`);
  const answer = answerFor(agents, tools);
  return { agents, answer, ...handlersFor(answer, secret) };
}
