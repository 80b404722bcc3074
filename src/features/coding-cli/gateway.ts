import { randomUUID } from 'node:crypto';
import { type IncomingMessage, type Server, type ServerResponse, createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { toNodeHandler } from '@modelcontextprotocol/node';
import { Server as McpServer, createMcpHandler } from '@modelcontextprotocol/server';
import { z } from 'zod';
import { type JsonObject, parseJson, parseKeepingDigits } from '../../domain/json.js';
import { messageOf } from '../../domain/text.js';
import type { Calls } from './calls.js';
import { HOOK_PATH, answerHook, answerPrompt } from './claude.js';
import { type Conversation, ownToolsOf, servedToolsOf } from './conversation.js';
import { PERMIT_TOOL, type Permit, SERVER, type WireEvent } from './dialect.js';
import type { Session } from './session.js';

const MAX_REQUEST_BYTES = 64 * 2 ** 20;
const PING_EVERY_MS = 15_000;

/** Where each CLI puts the model's id for a call. */
const CallMeta = z.object({ callId: z.string().optional(), 'claudecode/toolUseId': z.string().optional() });

class BadRequest extends Error {}

const toolResult = (text: string, isError = false) => ({
  content: [{ type: 'text' as const, text }],
  isError,
});

/** All that a CLI can reach: its model, our tools, and our policy. Anything in its sandbox can call it too. */
export function createGateway(session: Session, conversation: Conversation, calls: Calls): Server {
  const { dialect, step } = session;

  function permit({ id, name, input }: { id: string; name: string; input: JsonObject }): Promise<Permit> {
    const tool = ownToolsOf(session).includes(name) && dialect.own[name];
    if (tool) return calls.permit(id, tool, input);
    // Our own tools are judged when they are called.
    if (name.startsWith(`mcp__${SERVER}__`)) return Promise.resolve({ isAllowed: true, input });
    return Promise.resolve({ isAllowed: false, reason: `There is no tool named "${name}".` });
  }

  function toolServer(): McpServer {
    const server = new McpServer({ name: SERVER, version: '1' }, { capabilities: { tools: {} } });
    const names = [...servedToolsOf(session).map(({ name }) => name), PERMIT_TOOL];
    // The model is shown the real schemas by the gateway, and the steps check them.
    server.setRequestHandler('tools/list', () => ({
      tools: names.map((name) => ({ name, description: name, inputSchema: { type: 'object' as const } })),
    }));
    server.setRequestHandler('tools/call', async ({ params: { name, arguments: args = {}, _meta } }) => {
      if (!names.includes(name)) return toolResult(`There is no tool named "${name}".`, true);
      try {
        if (name === PERMIT_TOOL) return toolResult(JSON.stringify(await answerPrompt(args, permit)));
        const meta = CallMeta.parse(_meta ?? {});
        const id = meta.callId ?? meta['claudecode/toolUseId'] ?? randomUUID();
        const call = step.config.tools.unwrap(step.definition.tools, {
          id,
          name,
          arguments: JSON.stringify(args),
        });
        const { text, isError } = await calls.make(id, call.name, parseJson(call.arguments) as JsonObject);
        return toolResult(text, isError);
      } catch (error) {
        return toolResult(refusalOf(error), true);
      }
    });
    return server;
  }
  const serveTools = toNodeHandler(createMcpHandler(toolServer));

  /** A fault that is not the request's ends the session. */
  function refusalOf(error: unknown): string {
    if (error instanceof z.ZodError) return z.prettifyError(error);
    if (error instanceof BadRequest) return error.message;
    session.end(error);
    return 'The session has ended.';
  }

  async function serveModel(body: unknown, response: ServerResponse): Promise<void> {
    const { wire } = dialect;
    const request = wire.read(body);
    const send = (event: WireEvent) => {
      if (!response.headersSent) response.writeHead(200, { 'content-type': 'text/event-stream' });
      response.write(`event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`);
    };
    // The reply is passed on whole, so that a failed attempt can be made again unseen.
    const pinging = setInterval(() => send({ type: 'ping' }), PING_EVERY_MS);
    const reply = await conversation.reply(request).finally(() => clearInterval(pinging));
    if (!reply && wire.overflow.status && !response.headersSent)
      return sendJson(response, wire.overflow.status, wire.overflow.event);
    (reply ? wire.write(reply) : [wire.overflow.event]).forEach(send);
    response.end();
  }

  async function route(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const [path] = (request.url ?? '').split('?');
    const body = request.method === 'POST' ? await readJson(request) : undefined;
    if (path === '/mcp') return serveTools(request, response, body);
    if (path === dialect.wire.path) return serveModel(body, response);
    if (path === HOOK_PATH) return sendJson(response, 200, await answerHook(body, permit));
    sendJson(response, 404, errorOf('There is no such route.'));
  }

  return createServer({ requestTimeout: 0 }, (request, response) => {
    route(request, response).catch((error: unknown) => {
      const refusal = errorOf(refusalOf(error));
      if (response.headersSent) response.destroy();
      else sendJson(response, 400, refusal);
    });
  });
}

async function readJson(request: IncomingMessage): Promise<unknown> {
  if (!(Number(request.headers['content-length']) <= MAX_REQUEST_BYTES))
    throw new BadRequest(`A request needs a Content-Length of at most ${MAX_REQUEST_BYTES} bytes.`);
  try {
    return parseKeepingDigits(await text(request));
  } catch (error) {
    throw new BadRequest(`The request cannot be read: ${messageOf(error)}`);
  }
}

const errorOf = (message: string) => ({ type: 'error', error: { type: 'invalid_request_error', message } });

function sendJson(response: ServerResponse, status: number, body: object): void {
  response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(body));
}
