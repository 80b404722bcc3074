import { join, resolve } from 'node:path';
import { FolderObjects } from './objects/folder.js';
import type { Objects } from './objects/objects.js';

export type DatabaseLocation = { postgresUrl: string } | { sqliteFile: string };

export function databaseOf(dataDir: string, env: NodeJS.ProcessEnv): DatabaseLocation {
  return env.DATABASE_URL ? { postgresUrl: env.DATABASE_URL } : { sqliteFile: join(dataDir, 'perdure.db') };
}

export async function objectsOf(dataDir: string, env: NodeJS.ProcessEnv): Promise<Objects> {
  if (!env.PERDURE_BLOB_URL)
    return new FolderObjects(resolve(env.PERDURE_BLOB_DIR || join(dataDir, 'blobs')));
  if (env.PERDURE_BLOB_DIR) throw new Error('Set PERDURE_BLOB_URL or PERDURE_BLOB_DIR, and not both.');
  const { PERDURE_S3_ACCESS_KEY_ID: accessKeyId, PERDURE_S3_SECRET_ACCESS_KEY: secretAccessKey } = env;
  if (!accessKeyId !== !secretAccessKey)
    throw new Error('Set both PERDURE_S3_ACCESS_KEY_ID and PERDURE_S3_SECRET_ACCESS_KEY, or neither.');
  // Loaded late, since it is large and most services have no use for it.
  const { S3Objects } = await import('./objects/s3.js');
  const location = {
    url: env.PERDURE_BLOB_URL,
    endpoint: env.PERDURE_S3_ENDPOINT || undefined,
    region: env.PERDURE_S3_REGION || env.AWS_REGION || undefined,
    credentials: accessKeyId && secretAccessKey ? { accessKeyId, secretAccessKey } : undefined,
  };
  // Under the cache, which is emptied at each start.
  return new S3Objects(location, join(dataDir, 'workspaces', 'incoming'));
}
