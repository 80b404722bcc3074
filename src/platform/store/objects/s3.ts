import { createReadStream } from 'node:fs';
import type { Readable } from 'node:stream';
import { NoSuchKey, NotFound, S3, paginateListObjectsV2 } from '@aws-sdk/client-s3';
import { defaultProvider } from '@aws-sdk/credential-provider-node';
import { LRUCache } from 'lru-cache';
import { messageOf } from '../../../domain/text.js';
import { proxyAgents } from '../../net/dispatcher.js';
import { StorageFault } from '../faults.js';
import type { Listed, Objects } from './objects.js';

export interface S3Location {
  /** `s3://bucket/prefix`. */
  url: string;
  endpoint?: string;
  region?: string;
  /** Default: as the AWS SDK finds them. */
  credentials?: { accessKeyId: string; secretAccessKey: string };
}

export class S3Objects implements Objects {
  readonly where: string;
  readonly #client: S3;
  readonly #bucket: string;
  readonly #prefix: string;
  /** A snapshot's nodes are written and then read at once, and what was put cannot change. */
  readonly #recent = new LRUCache<string, Buffer>({
    maxSize: 32_000_000,
    maxEntrySize: 64_000,
    sizeCalculation: ({ length }) => length + 200,
  });

  constructor(
    { url, endpoint, region, credentials }: S3Location,
    readonly spoolDir: string,
  ) {
    const [, bucket, prefix = ''] = /^s3:\/\/([^/]+)\/?(.*?)\/*$/i.exec(url) ?? [];
    if (!bucket) throw new Error('PERDURE_BLOB_URL: expected s3://BUCKET or s3://BUCKET/PREFIX');
    this.where = url;
    this.#bucket = bucket;
    this.#prefix = prefix && `${prefix}/`;
    const agents = proxyAgents({ keepAlive: true, maxSockets: 50 });
    const requestHandler = { connectionTimeout: 10_000, socketTimeout: 60_000, ...agents };
    this.#client = new S3({
      endpoint,
      credentials,
      region: region ?? 'us-east-1',
      followRegionRedirects: true,
      // Other servers seldom have a name for each bucket, and not all take the newer checksums.
      forcePathStyle: endpoint !== undefined,
      requestChecksumCalculation: 'WHEN_REQUIRED',
      responseChecksumValidation: 'WHEN_REQUIRED',
      requestHandler,
      // Without this, the SDK's SSO credentials would not use that handler.
      credentialDefaultProvider: (init: object) =>
        defaultProvider({ ...init, clientConfig: { requestHandler } }),
    });
  }

  async has(key: string): Promise<boolean> {
    return (await this.#unlessAbsent(this.#client.headObject(this.#at(key)))) !== undefined;
  }

  async read(key: string): Promise<Buffer | undefined> {
    const recent = this.#recent.get(key);
    if (recent) return recent;
    const fetching = this.#client.getObject(this.#at(key)).then(({ Body }) => Body?.transformToByteArray());
    const bytes = await this.#unlessAbsent(fetching);
    return bytes && Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  }

  async open(key: string): Promise<Readable | undefined> {
    return (await this.#unlessAbsent(this.#client.getObject(this.#at(key))))?.Body as Readable | undefined;
  }

  async put(key: string, bytes: Buffer): Promise<void> {
    await this.#send(this.#client.putObject({ ...this.#at(key), Body: bytes }));
    if (key.includes('/')) this.#recent.set(key, bytes);
  }

  async putFile(key: string, path: string, size: number): Promise<void> {
    const Body = createReadStream(path);
    await this.#send(this.#client.putObject({ ...this.#at(key), Body, ContentLength: size })).finally(() =>
      Body.destroy(),
    );
  }

  async flush(): Promise<void> {}

  async move(from: string, to: string): Promise<void> {
    const CopySource = `${this.#bucket}/${this.#prefix}${from}`.split('/').map(encodeURIComponent).join('/');
    // Unless the metadata is replaced, some servers keep the old modification time.
    await this.#send(this.#client.copyObject({ ...this.#at(to), CopySource, MetadataDirective: 'REPLACE' }));
    await this.remove(from);
  }

  async remove(key: string): Promise<void> {
    this.#recent.delete(key);
    await this.#send(this.#client.deleteObject(this.#at(key)));
  }

  async *list(): AsyncGenerator<Listed> {
    const query = { Bucket: this.#bucket, Prefix: this.#prefix };
    for await (const page of paginateListObjectsV2({ client: this.#client }, query)) {
      for (const { Key = '', Size = 0, LastModified = new Date() } of page.Contents ?? [])
        yield { key: Key.slice(this.#prefix.length), size: Size, modifiedAt: LastModified.getTime() };
    }
  }

  #at(key: string): { Bucket: string; Key: string } {
    return { Bucket: this.#bucket, Key: this.#prefix + key };
  }

  #unlessAbsent<T>(request: Promise<T>): Promise<T | undefined> {
    return this.#send(
      request.catch((error: unknown) => {
        if (error instanceof NoSuchKey || error instanceof NotFound) return undefined;
        throw error;
      }),
    );
  }

  #send<T>(request: Promise<T>): Promise<T> {
    return request.catch((cause: unknown) => {
      const message = `${this.where} cannot be used: ${messageOf(cause)}`;
      throw new StorageFault('storage_unavailable', message, { cause });
    });
  }
}
