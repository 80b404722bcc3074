/** Where the service is, and how to sign in to it. */
export interface ClientOptions {
  /** Default: `http://127.0.0.1:7860`. */
  url?: string;
  /** An API key, or a session's token. */
  key: string;
  fetch?: typeof fetch;
}

export type Query = Record<string, string | number | boolean | string[] | undefined>;

export interface RequestOptions {
  query?: Query;
  /** Sent as JSON, unless it is a form. */
  body?: unknown;
  headers?: Record<string, string>;
  signal?: AbortSignal;
}

/**
 * A request that the service refused. `code` is stable, while the message may change.
 * @example if (error instanceof PerdureError && error.code === 'not_found') return undefined;
 */
export class PerdureError extends Error {
  override readonly name = 'PerdureError';

  constructor(
    readonly status: number,
    readonly code: string,
    message: string,
    readonly errors: { field: string; message: string }[] = [],
  ) {
    super(message);
  }
}

/** Whether asking again may help: the service is down, restarting or busy. */
export function isTransient(error: unknown): boolean {
  return !(error instanceof PerdureError) || error.status >= 500 || error.status === 429;
}

/** A tag for paths, which keeps each value to one segment. */
export function path(parts: TemplateStringsArray, ...values: (string | number)[]): string {
  return String.raw({ raw: parts }, ...values.map(segment));
}

export function segment(value: string | number): string {
  // A URL would resolve these, and so name another route.
  if (/^\.{0,2}$/.test(String(value)))
    throw new PerdureError(404, 'not_found', `"${value}" is not a name or an id.`);
  return encodeURIComponent(value);
}

export class Http {
  readonly url: string;
  readonly #options: ClientOptions;

  constructor(options: ClientOptions) {
    this.url = (options.url ?? 'http://127.0.0.1:7860').replace(/\/+$/, '');
    this.#options = options;
  }

  /** Any route. Throws a `PerdureError` unless it succeeds. */
  async send(
    method: string,
    route: string,
    { query = {}, body, headers, signal }: RequestOptions = {},
  ): Promise<Response> {
    const { key, fetch: send = fetch } = this.#options;
    const search = new URLSearchParams(
      Object.entries(query).flatMap(([name, value]) =>
        [value ?? []].flat().map((each): [string, string] => [name, String(each)]),
      ),
    ).toString();
    const isJson = body !== undefined && !(body instanceof FormData);
    const response = await send(`${this.url}${route}${search && '?'}${search}`, {
      method,
      headers: {
        authorization: `Bearer ${key}`,
        ...(isJson && { 'content-type': 'application/json' }),
        ...headers,
      },
      body: isJson ? JSON.stringify(body) : body,
      signal,
    });
    if (response.ok) return response;
    const problem = (await response.json().catch(() => ({}))) as Partial<PerdureError & { detail: string }>;
    const detail = problem.detail ?? `${this.url} answered HTTP ${response.status}.`;
    throw new PerdureError(response.status, problem.code ?? 'http_error', detail, problem.errors);
  }

  async request<T>(method: string, route: string, options?: RequestOptions): Promise<T> {
    const response = await this.send(method, route, options);
    return (response.status === 204 ? undefined : await response.json()) as T;
  }

  /** Every item of a list, a page at a time. */
  async *each<T>(route: string, query: Query = {}): AsyncGenerator<T> {
    for (let cursor = query.cursor; ;) {
      const page = await this.request<{ data: T[]; next_cursor: string | null }>('GET', route, {
        query: { ...query, cursor },
      });
      yield* page.data;
      if (page.next_cursor === null) return;
      cursor = page.next_cursor;
    }
  }

  async all<T>(route: string, query: Query = {}): Promise<T[]> {
    const items = [];
    for await (const item of this.each<T>(route, query)) items.push(item);
    return items;
  }
}
