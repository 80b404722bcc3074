import { DEFAULT_TENANT } from '../../domain/tenancy.js';
import type { Foundation } from '../../runs/services.js';

const MAX_CHARS = 2 * 2 ** 20;
/** A resource does not say when it has changed, so each is read again this often. */
const REREAD_MS = 10 * 60_000;

export interface Document {
  name: string;
  /** Changes whenever the content may have. */
  stamp: string;
  read(): Promise<{ text: string } | { skipped: string }>;
}

/** An MCP server's resources, read with the operator's own secrets. */
export async function listResources(
  { remote, config, vault }: Foundation,
  name: string,
): Promise<Document[]> {
  const { get: secret, redact } = config.secrets.with(await vault.open(DEFAULT_TENANT));
  const server = await remote.mcpServerOf(name, { tenant: DEFAULT_TENANT, secret, redact, context: {} });
  const stamp = String(Math.floor(Date.now() / REREAD_MS));
  return (await server.resources()).map((uri) => ({
    name: uri,
    stamp,
    async read() {
      const text = await server.textOf(uri);
      return text.length > MAX_CHARS ? { skipped: `it has more than ${MAX_CHARS} characters` } : { text };
    },
  }));
}
