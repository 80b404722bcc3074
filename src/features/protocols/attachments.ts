// Images and files that come inside a message, or by address.
import { Refusal } from '../../domain/refusal.js';
import { messageOf } from '../../domain/text.js';
import type { Upload } from '../../domain/workspace.js';
import { refuseFiles } from '../../kernel/index.js';
import { Egress, EgressRefused } from '../../platform/net/egress.js';
import { uploadPath } from '../../platform/workspace/uploads.js';
import { CLI_STRATEGY } from '../coding-cli/settings.js';
import { siteSettings } from '../shared/settings.js';
import { download, webUrl } from '../web/download.js';
import type { Exchange } from './exchange.js';

const MAX_DOWNLOADS = 20;
const DOWNLOAD_TIMEOUT_MS = 30_000;

/** Reads and stores the attachments of one request. */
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
    const egress = Egress.forCallers(siteSettings.of(this.exchange.config).outbound);
    try {
      const signal = AbortSignal.timeout(DOWNLOAD_TIMEOUT_MS);
      const { status, body } = await download(webUrl(url), egress, { signal }, () => true);
      if (status >= 300) throw new Error(`The server answered HTTP ${status}.`);
      return body;
    } catch (error) {
      const message =
        error instanceof EgressRefused
          ? 'it leads to a loopback or private address that the config\'s "outbound" does not list'
          : `it could not be fetched. ${messageOf(error)}`;
      throw Refusal.ofField(field, message);
    }
  }

  /** Stores a file for the workspace. */
  async keep(name: string, bytes: Buffer): Promise<Upload> {
    try {
      const path = uploadPath(name);
      return { path, ...(await this.exchange.store.blobs.write((batch) => batch.add(bytes))) };
    } catch (error) {
      return refuseFiles(error);
    }
  }

  async areImagesShownTo(agent: string): Promise<boolean> {
    const { store, config, caller } = this.exchange;
    const { name, agents } = await config.findAgent(store.db, caller.tenant, agent);
    const settings = agents.get(name);
    if (!settings || settings.strategy === CLI_STRATEGY) return false;
    return Boolean(config.models.find(settings.model).images);
  }
}
