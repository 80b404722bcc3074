// Images and files that come inside a message, or by address.
import { agentsFor } from '../agents/made.js';
import { Refusal } from '../domain/refusal.js';
import { messageOf } from '../domain/text.js';
import type { Upload } from '../domain/workspace.js';
import { Egress, EgressRefused } from '../net/egress.js';
import { refuseFiles } from '../runs/attachments.js';
import { download } from '../web/fetch/download.js';
import { webUrl } from '../web/web-url.js';
import { uploadPath } from '../workspace/uploads.js';
import { CLI_STRATEGY } from '../strategies/cli/strategy.js';
import type { Exchange } from './exchange.js';

const MAX_DOWNLOADS = 20;
const DOWNLOAD_TIMEOUT_MS = 30_000;

/** For one request. */
export class Attachments {
  #downloads = 0;

  constructor(private readonly exchange: Exchange) {}

  /** The bytes at a `data:` or web URL. */
  async read(url: string, field: string): Promise<Buffer> {
    if (/^data:[^,]*;base64,/i.test(url)) return Buffer.from(url.slice(url.indexOf(',') + 1), 'base64');
    if (!/^https?:/i.test(url))
      throw Refusal.ofField(field, 'expected an http or https URL, or a data: URL in base64');
    if (++this.#downloads > MAX_DOWNLOADS)
      throw Refusal.ofField(field, `a request may have ${MAX_DOWNLOADS} addresses to fetch`);
    const egress = Egress.forCallers(this.exchange.services.config.file.outbound);
    try {
      const { status, body } = await download(
        webUrl(url),
        egress,
        { signal: AbortSignal.timeout(DOWNLOAD_TIMEOUT_MS) },
        () => true,
      );
      if (status >= 300) throw new Error(`The server answered HTTP ${status}.`);
      return body;
    } catch (error) {
      if (error instanceof EgressRefused)
        throw Refusal.ofField(
          field,
          'it leads to a loopback or private address that the config\'s "outbound" does not list',
        );
      throw Refusal.ofField(field, `it could not be fetched. ${messageOf(error)}`);
    }
  }

  /** Stores a file for the workspace. */
  async keep(name: string, bytes: Buffer): Promise<Upload> {
    try {
      const path = uploadPath(name);
      return { path, ...(await this.exchange.services.store.blobs.write((batch) => batch.add(bytes))) };
    } catch (error) {
      return refuseFiles(error);
    }
  }

  async areImagesShownTo(agent: string): Promise<boolean> {
    const {
      services: { store, config },
      caller,
    } = this.exchange;
    const { name, agents } = await agentsFor(store.db, config, caller.tenant, agent);
    const settings = agents.get(name);
    return Boolean(settings && settings.strategy !== CLI_STRATEGY && config.model(settings.model).images);
  }
}
