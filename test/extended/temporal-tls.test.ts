import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { pino } from 'pino';
import which from 'which';
import { TemporalLink, installRuntime, targetFromEnv } from '../../src/platform/temporal/link.js';
import { scratchDir, useCleanup, useOutside } from '../support/hooks.js';
import { describeUnless } from '../support/needs.js';
import { answer, configFor, use } from '../support/outside.js';
import { Service } from '../support/service.js';
import { startTemporal } from '../support/temporal.js';
import { type Identity, makeIdentity, startTlsProxy } from '../support/tls-proxy.js';
import { approveNext } from '../support/trees.js';

const API_KEY = 'temporal-api-key-888999';

const outside = useOutside();
const defer = useCleanup(afterAll);
const lack = which.sync('openssl', { nothrow: true }) ? undefined : 'install openssl';

describeUnless(lack, 'Temporal behind TLS', () => {
  let byCertificate: Record<string, string>;
  let byKey: Record<string, string>;
  let stranger: Identity;
  let plainAddress: string;
  const presenting = ({ cert, key }: Identity) => ({
    TEMPORAL_TLS_CLIENT_CERT_PATH: cert,
    TEMPORAL_TLS_CLIENT_KEY_PATH: key,
  });

  beforeAll(async () => {
    const dir = scratchDir(defer);
    const authority = makeIdentity(dir, 'authority');
    stranger = makeIdentity(dir, 'stranger', makeIdentity(dir, 'another'));
    plainAddress = (await startTemporal(defer)).address;
    const proxy = { to: plainAddress, own: makeIdentity(dir, 'server', authority) };
    const trusting = { TEMPORAL_TLS_SERVER_CA_CERT_PATH: authority.cert };
    byCertificate = {
      TEMPORAL_ADDRESS: await startTlsProxy(defer, { ...proxy, clientsOf: authority }),
      ...trusting,
      ...presenting(makeIdentity(dir, 'client', authority)),
    };
    byKey = {
      TEMPORAL_ADDRESS: await startTlsProxy(defer, { ...proxy, apiKey: API_KEY }),
      ...trusting,
      TEMPORAL_API_KEY: API_KEY,
    };
  });

  test('runs are started, signalled and worked on, with a client certificate or with an API key', async () => {
    const runWith = async (env: object) => {
      const service = new Service(defer, configFor(outside));
      Object.assign(service.env, env);
      await service.start();
      const run = await service.submit(outside.task(use('pay'), answer('ok')));
      await approveNext(service, run);
      await service.reach(run, 'completed');
      await service.kill();
      expect(service.stderr).not.toContain(API_KEY);
    };
    await Promise.all([byCertificate, byKey].map(runWith));
  });

  test('the log says which setting is wrong', async () => {
    installRuntime(pino({ level: 'silent' }));
    const warningFor = async (env: Record<string, string | undefined>) => {
      const stop = new AbortController();
      const log = pino({}, { write: (line) => stop.abort(line) });
      await TemporalLink.connect(targetFromEnv(env), { storeId: 'any', log, signal: stop.signal }).catch(
        () => {},
      );
      return stop.signal.reason;
    };
    const wrong = {
      TEMPORAL_API_KEY: { ...byKey, TEMPORAL_API_KEY: 'a-wrong-key' },
      TEMPORAL_TLS_CLIENT_CERT_PATH: { ...byCertificate, ...presenting(stranger) },
      TEMPORAL_TLS_SERVER_CA_CERT_PATH: { ...byKey, TEMPORAL_TLS_SERVER_CA_CERT_PATH: stranger.cert },
      TEMPORAL_TLS_SERVER_NAME: { ...byKey, TEMPORAL_TLS_SERVER_NAME: 'another.example' },
      TEMPORAL_NAMESPACE: { ...byKey, TEMPORAL_NAMESPACE: 'misspelt' },
      'TEMPORAL_TLS=true': { TEMPORAL_ADDRESS: byKey.TEMPORAL_ADDRESS },
      'TEMPORAL_TLS=false': { ...byKey, TEMPORAL_ADDRESS: plainAddress },
    };
    const warnings = await Promise.all(Object.values(wrong).map(warningFor));
    expect(warnings).toEqual(Object.keys(wrong).map((setting) => expect.stringContaining(setting)));
    expect(warnings.join()).not.toContain('a-wrong-key');
  });
});
