// Somebody else's agent, on the A2A SDK's own server.
import { once } from 'node:events';
import { type IncomingMessage, type ServerResponse, createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text as readText } from 'node:stream/consumers';
import { AgentCard, Task, TaskStatusUpdateEvent } from '@a2a-js/sdk';
import { LegacyJsonRpcTransportHandler } from '@a2a-js/sdk/compat/v0_3/server';
import {
  AgentEvent,
  type AgentExecutor,
  DefaultRequestHandler,
  InMemoryTaskStore,
  JsonRpcTransportHandler,
  ServerCallContext,
} from '@a2a-js/sdk/server';

type Outcome = [state: 'COMPLETED' | 'FAILED' | 'INPUT_REQUIRED', text: string];

/** Its card is under `/current`, under `/old` for A2A 0.3, and under `/elsewhere` with an address of another origin. */
export class Peer {
  url = '';
  /** The JSON-RPC requests that have come. */
  requests: { method: string; params: any; headers: IncomingMessage['headers'] }[] = [];
  work: (text: string) => Outcome | Promise<Outcome> = (text) => ['COMPLETED', `did ${text}`];
  /** Answers a request in the SDK's place if it returns something. */
  fault?: (method: string) => { status: number; body: string } | undefined;

  readonly #contexts = new Map<string, string>();
  readonly #executor: AgentExecutor = {
    execute: async ({ taskId, contextId, userMessage, task }, bus) => {
      this.#contexts.set(taskId, contextId);
      bus.publish(
        AgentEvent.task(
          task ?? Task.fromJSON({ id: taskId, contextId, status: { state: 'TASK_STATE_WORKING' } }),
        ),
      );
      bus.publish(this.#update(taskId, ...(await this.work(userMessage.parts[0]?.content?.value))));
      bus.finished();
    },
    cancelTask: async (taskId, bus) => bus.publish(this.#update(taskId, 'CANCELED', '')),
  };
  readonly #handler = new DefaultRequestHandler(
    AgentCard.fromJSON({ name: 'peer' }),
    new InMemoryTaskStore(),
    this.#executor,
  );
  readonly #server = createServer((request, response) => void this.#serve(request, response));

  async start(): Promise<void> {
    await once(this.#server.listen(0, '127.0.0.1'), 'listening');
    this.url = `http://127.0.0.1:${(this.#server.address() as AddressInfo).port}`;
  }

  stop(): void {
    this.#server.close().closeAllConnections();
  }

  count(method: string): number {
    return this.requests.filter((request) => request.method === method).length;
  }

  #update(taskId: string, state: string, text: string) {
    const message = { messageId: crypto.randomUUID(), role: 'ROLE_AGENT', parts: [{ text }] };
    const status = { state: `TASK_STATE_${state}`, message };
    return AgentEvent.statusUpdate(
      TaskStatusUpdateEvent.fromJSON({ taskId, contextId: this.#contexts.get(taskId), status }),
    );
  }

  #card(kind: string | undefined): object {
    const about = { name: 'peer', description: 'A peer', version: '1', capabilities: {}, skills: [] };
    const modes = { defaultInputModes: ['text/plain'], defaultOutputModes: ['text/plain'] };
    const url = `${kind === 'elsewhere' ? this.url.replace('127.0.0.1', 'localhost') : this.url}/${kind}`;
    return kind === 'old'
      ? { ...about, ...modes, url, protocolVersion: '0.3.0', preferredTransport: 'JSONRPC' }
      : {
          ...about,
          ...modes,
          supportedInterfaces: [{ url, protocolBinding: 'JSONRPC', protocolVersion: '1.0' }],
        };
  }

  async #serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const kind = request.url!.split('/')[1];
    const body = request.method === 'POST' ? JSON.parse(await readText(request)) : undefined;
    if (body) this.requests.push({ ...body, headers: request.headers });
    const fault = this.fault?.(body?.method ?? 'card');
    if (fault) return void response.writeHead(fault.status).end(fault.body);
    const Transport = kind === 'old' ? LegacyJsonRpcTransportHandler : JsonRpcTransportHandler;
    const answer = body
      ? await new Transport(this.#handler).handle(body, new ServerCallContext())
      : this.#card(kind);
    response.writeHead(200, { 'content-type': 'application/json' }).end(JSON.stringify(answer));
  }
}
