import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { S3 } from '@aws-sdk/client-s3';
import { freePort } from '../../src/platform/net/ports.js';
import { spawnTied } from '../../src/platform/programs/tied.js';
import { type Defer, scratchDir } from './scratch.js';
import { until } from './until.js';

const credentials = { accessKeyId: 'test-access-key', secretAccessKey: 'test-secret-key-666777' };

/** A real S3 server on loopback, with one bucket. */
export async function startS3(defer: Defer, weed = process.env.PERDURE_TEST_WEED!) {
  const dir = scratchDir(defer);
  const identity = {
    name: 'test',
    credentials: [{ accessKey: credentials.accessKeyId, secretKey: credentials.secretAccessKey }],
    actions: ['Admin', 'Read', 'Write', 'List'],
  };
  writeFileSync(join(dir, 's3.json'), JSON.stringify({ identities: [identity] }));
  const ports: Record<string, number> = {};
  for (const part of ['master', 'volume', 'filer', 's3'])
    for (const kind of ['port', 'port.grpc']) ports[`${part}.${kind}`] = await freePort();
  const flags = {
    ...ports,

    dir,
    ip: '127.0.0.1',
    s3: true,
    's3.config': join(dir, 's3.json'),
    's3.port.iceberg': 0,
    'master.telemetry': false,
    's3.localSocket': join(dir, 's3.sock'),
    'filer.localSocket': join(dir, 'filer.sock'),

    'master.volumeSizeLimitMB': 256,
    'volume.max': 100,
    'volume.minFreeSpace': '10MiB',
    'master.electionTimeout': '200ms',
  };
  const child = spawnTied(
    weed,
    ['server', ...Object.entries(flags).map(([name, value]) => `-${name}=${value}`)],
    { env: { HOME: dir }, cwd: dir },
  );
  child.stdout.resume();
  child.stderr.resume();
  const exited = once(child, 'exit');
  defer(() => (child.kill('SIGKILL'), exited));

  const endpoint = `http://127.0.0.1:${ports['s3.port']}`;
  process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED = 'true';
  const client = new S3({ endpoint, credentials, region: 'us-east-1', forcePathStyle: true, maxAttempts: 1 });
  await until('S3 to take a bucket', () => client.createBucket({ Bucket: 'perdure' }).catch(() => false));
  await until('S3 to take an object', () =>
    client.putObject({ Bucket: 'perdure', Key: 'probe', Body: Buffer.alloc(10_000) }).catch(() => false),
  );
  client.destroy();
  return {
    port: ports['s3.port']!,
    envFor: (prefix: string) => ({
      PERDURE_BLOB_URL: `s3://perdure/${prefix}`,
      PERDURE_S3_ENDPOINT: endpoint,
      PERDURE_S3_ACCESS_KEY_ID: credentials.accessKeyId,
      PERDURE_S3_SECRET_ACCESS_KEY: credentials.secretAccessKey,
    }),
  };
}
