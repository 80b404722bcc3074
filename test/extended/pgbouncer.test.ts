// PostgreSQL behind a real PgBouncer, which is also the server that offers TLS here.
import { copyFileSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { sql } from 'kysely';
import which from 'which';
import { findConnectionSettings } from '../../src/platform/store/postgres-connect.js';
import { Store } from '../../src/platform/store/store.js';
import { createDatabase } from '../support/databases.js';
import { scratchDir, useCleanup, useOutside } from '../support/hooks.js';
import { silent } from '../support/in-process.js';
import { describeUnless } from '../support/needs.js';
import { answer, configFor, use } from '../support/outside.js';
import { PGBOUNCER, startPgBouncer } from '../support/pgbouncer.js';
import { Service } from '../support/service.js';
import { makeIdentity } from '../support/tls-proxy.js';

const outside = useOutside();
const defer = useCleanup(afterAll);
const lack = [
  !PGBOUNCER && 'install pgbouncer',
  !which.sync('openssl', { nothrow: true }) && 'install openssl',
  !process.env.PERDURE_TEST_DATABASE_URL && 'set PERDURE_TEST_DATABASE_URL to a PostgreSQL server',
].find((each) => each !== false);

describeUnless(lack, 'PostgreSQL behind PgBouncer', () => {
  let dir: string;
  beforeAll(() => void (dir = scratchDir(defer)));
  const behind = async (settings: Record<string, string>) =>
    startPgBouncer(defer, dir, (await createDatabase('PostgreSQL', defer))!, settings);
  const open = async (postgresUrl: string) => {
    const store = await Store.open({ postgresUrl, blobs: scratchDir(defer) }, silent);
    defer(() => store.close());
    return store;
  };

  test('in session mode the service starts and finishes a run', async () => {
    const service = new Service(defer, configFor(outside));
    service.env.DATABASE_URL = await behind({ pool_mode: 'session' });
    await service.start();
    expect((await service.complete(outside.task(use('look'), answer('done')))).output).toBe('done');
    await service.kill('SIGTERM');
  });

  test('in session mode a frozen process still cannot hold its locks for long', async () => {
    const { db } = await open(await behind({ pool_mode: 'session' }));
    const { rows } = await sql`
      select current_setting('lock_timeout') as lock,
        current_setting('idle_in_transaction_session_timeout') as idle`.execute(db);
    expect(rows).toEqual([{ lock: '30s', idle: '15s' }]);
  });

  test.each(['transaction', 'statement'])('%s mode is refused, with the cure', async (pool_mode) => {
    await expect(open(await behind({ pool_mode }))).rejects.toThrow(/no notifications.*pool_mode = session/);
  });

  describe('sslmode', () => {
    const urls = { 'has no TLS': '', 'offers TLS': '', 'insists on TLS': '' };
    const files = { AUTHORITY: '', STRANGER: '' };
    beforeAll(async () => {
      const authority = makeIdentity(dir, 'authority');
      Object.assign(files, { AUTHORITY: authority.cert, STRANGER: makeIdentity(dir, 'stranger').cert });
      const { cert, key } = makeIdentity(dir, 'server', authority);
      const tls = { client_tls_cert_file: cert, client_tls_key_file: key };
      urls['has no TLS'] = await behind({});
      urls['offers TLS'] = await behind({ ...tls, client_tls_sslmode: 'allow' });
      urls['insists on TLS'] = await behind({ ...tls, client_tls_sslmode: 'require' });
    });
    const connect = async (url: string, query: string, env = {}) => {
      const filled = query.replace(/AUTHORITY|STRANGER/, (name) => files[name as keyof typeof files]);
      return (await findConnectionSettings(`${url}?${filled}`, env)).ssl ? 'encrypted' : 'plain';
    };

    test.each([
      ['', 'offers TLS', 'encrypted'],
      ['', 'has no TLS', 'plain'],
      ['sslmode=disable', 'offers TLS', 'plain'],
      ['sslmode=allow', 'offers TLS', 'plain'],
      ['sslmode=allow', 'insists on TLS', 'encrypted'],
      ['sslmode=prefer', 'offers TLS', 'encrypted'],
      ['sslmode=prefer', 'has no TLS', 'plain'],
      ['sslmode=require', 'offers TLS', 'encrypted'],
      ['sslmode=no-verify', 'offers TLS', 'encrypted'],
      ['sslmode=verify-ca&sslrootcert=AUTHORITY', 'offers TLS', 'encrypted'],
      ['sslmode=verify-full&sslrootcert=AUTHORITY', 'offers TLS', 'encrypted'],
    ] as const)('"%s" with a server that %s is %s', async (query, server, outcome) => {
      expect(await connect(urls[server], query)).toBe(outcome);
    });

    test.each([
      ['sslmode=disable', 'insists on TLS', /SSL required/],
      ['sslmode=require', 'has no TLS', /Turn TLS on at the server/],
      ['sslmode=require&sslrootcert=STRANGER', 'offers TLS', /sslrootcert=PATH/],
      ['sslmode=verify-ca', 'offers TLS', /sslrootcert=PATH/],
      ['sslmode=verify-full', 'offers TLS', /sslrootcert=PATH/],
      ['sslrootcert=system', 'offers TLS', /sslrootcert=PATH/],
      ['ssl=true', 'offers TLS', /sslrootcert=PATH/],
      ['sslmode=require&sslrootcert=system', 'offers TLS', /needs sslmode=verify-full/],
      ['sslmode=require&sslrootcert=missing.pem', 'offers TLS', /sslrootcert cannot be read.*missing.pem/],
      ['sslmode=required', 'offers TLS', /sslmode: .*"require"/],
    ] as const)('"%s" with a server that %s is refused, with the cause', async (query, server, message) => {
      await expect(connect(urls[server], query)).rejects.toThrow(message);
    });

    const underAnotherName = () => urls['offers TLS'].replace('127.0.0.1', 'localhost');

    test('verify-ca takes a certificate for another name', async () => {
      expect(await connect(underAnotherName(), 'sslmode=verify-ca&sslrootcert=AUTHORITY')).toBe('encrypted');
    });

    test('verify-full refuses a certificate for another name', async () => {
      await expect(connect(underAnotherName(), 'sslmode=verify-full&sslrootcert=AUTHORITY')).rejects.toThrow(
        /Use a host name that the certificate has/,
      );
    });

    test('PGSSLMODE counts where the URL has no mode', async () => {
      expect(await connect(urls['offers TLS'], '', { PGSSLMODE: 'disable' })).toBe('plain');
    });

    test('the root certificate is found where psql finds it', async () => {
      const HOME = scratchDir(defer);
      mkdirSync(join(HOME, '.postgresql'));
      copyFileSync(files.AUTHORITY, join(HOME, '.postgresql', 'root.crt'));
      expect(await connect(urls['offers TLS'], 'sslmode=verify-full', { HOME })).toBe('encrypted');
    });
  });
});
