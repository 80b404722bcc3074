import type { Duplex } from 'node:stream';
import { type Dispatcher, Pool } from 'undici';
import { z } from 'zod';
import { cutMiddle, messageOf } from '../../domain/text.js';
import type { EngineAddress } from './address.js';

const Version = z.object({ ApiVersion: z.string().regex(/^\d+\.\d+$/) });
const Refusal = z.object({ message: z.string() });

interface Call {
  query?: Record<string, string>;
  body?: object;
}

/** The engine answered, and said no. */
export class EngineRefusal extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

export function isRefusal(error: unknown, ...statuses: number[]): boolean {
  return error instanceof EngineRefusal && statuses.includes(error.status);
}

/** A client of the Docker Engine API, which Podman serves too. */
export class Engine {
  readonly #pool: Pool;
  #prefix = '';

  private constructor(private readonly address: EngineAddress) {
    this.#pool = new Pool(address.origin, { socketPath: address.socketPath });
  }

  /** It speaks the engine's own version, as no single one suits both new Docker and old Podman. */
  static async connect(address: EngineAddress): Promise<Engine> {
    const engine = new Engine(address);
    engine.#prefix = `/v${(await engine.read(Version, 'GET', '/version')).ApiVersion}`;
    return engine;
  }

  async do(method: Dispatcher.HttpMethod, path: string, call?: Call): Promise<void> {
    await (await this.open(method, path, call)).dump();
  }

  async read<T>(schema: z.ZodType<T>, method: Dispatcher.HttpMethod, path: string, call?: Call): Promise<T> {
    const text = await (await this.open(method, path, call)).text();
    const answer = schema.safeParse(parseOrNothing(text));
    if (answer.success) return answer.data;
    throw new Error(
      `${this.address.name} did not answer ${path} as a container engine does: ${cutMiddle(text, 200)}`,
    );
  }

  /** The body of the answer, which the caller must consume. */
  async open(
    method: Dispatcher.HttpMethod,
    path: string,
    { query, body }: Call = {},
  ): Promise<Dispatcher.ResponseData['body']> {
    const answer = await this.#pool
      .request({
        method,
        path: this.#target(path, query),
        ...(body && { headers: { 'content-type': 'application/json' }, body: JSON.stringify(body) }),
      })
      .catch((error: unknown) => {
        throw new Error(`no container engine answers at ${this.address.name} (${messageOf(error)})`, {
          cause: error,
        });
      });
    if (answer.statusCode < 300) return answer.body;
    const text = await answer.body.text();
    const reason = Refusal.safeParse(parseOrNothing(text)).data?.message ?? text;
    throw new EngineRefusal(
      answer.statusCode,
      `the container engine answered ${answer.statusCode}: ${cutMiddle(reason.trim(), 2000)}`,
    );
  }

  /** Turns a connection into a raw stream, both ways. */
  async hijack(path: string, query: Call['query']): Promise<Duplex> {
    const { socket } = await this.#pool.upgrade({
      method: 'POST',
      path: this.#target(path, query),
      protocol: 'tcp',
    });
    return socket;
  }

  #target(path: string, query: Call['query']): string {
    return `${this.#prefix}${path}${query ? `?${new URLSearchParams(query).toString()}` : ''}`;
  }
}

export function parseOrNothing(json: string): unknown {
  try {
    return JSON.parse(json);
  } catch {
    return undefined;
  }
}
