// That the files for Compose and Kubernetes agree with the product. No container is started.
import { readFileSync, readdirSync } from 'node:fs';
import { basename } from 'node:path';
import { expect, test } from '@jest/globals';
import { parse, parseAllDocuments } from 'yaml';
import { bubblewrap } from '../../src/platform/sandbox/bubblewrap.js';
import { SandboxSettings } from '../../src/platform/sandbox/settings.js';
import { closedPort } from '../support/closed-port.js';
import { useCleanup } from '../support/hooks.js';
import { load } from '../support/in-process.js';
import { Service } from '../support/service.js';

const defer = useCleanup();
const read = (path: string) => readFileSync(path, 'utf8');
const inKubernetes = (name: string) => read(`deploy/kubernetes/${name}`);

const { services } = parse(read('docker-compose.yml'), { merge: true });
const { resources, configMapGenerator } = parse(inKubernetes('kustomization.yaml'));
const generated = (name: string) => configMapGenerator.find((map: any) => map.name === name);
const pods = resources
  .flatMap((file: string) => parseAllDocuments(inKubernetes(file)).map((document) => document.toJS()))
  .filter(({ kind }: any) => kind === 'Deployment')
  .map(({ spec }: any) => spec.template.spec);
const podOf = (role: string) => pods.find(({ containers }: any) => containers[0].name === role);
const containerOf = (role: string) => podOf(role).containers[0];
const flagOf = (args: string[], name: string) =>
  args.find((arg) => arg.startsWith(`--${name}=`))?.split('=')[1];

const processes = ['api', 'worker'].flatMap((role) => [
  {
    role,
    args: services[role].command as string[],
    variables: Object.keys(services[role].environment),
    graceSeconds: parseInt(services[role].stop_grace_period),
  },
  {
    role,
    args: containerOf(role).args as string[],
    variables: generated('perdure-env').literals.map((literal: string) => literal.split('=')[0]) as string[],
    graceSeconds: podOf(role).terminationGracePeriodSeconds,
  },
]);

test('the command takes each process’s flags', async () => {
  // A stray word is refused only once the flags have passed, and before anything starts.
  const outcomes = await Promise.all(
    processes.map(({ args }) => new Service(defer).command(...args, 'stray')),
  );
  expect(outcomes.map(({ output }) => output)).toEqual(
    processes.map(() => expect.stringContaining('too many arguments')),
  );
  expect(processes.map(({ args }) => flagOf(args, 'role'))).toEqual(processes.map(({ role }) => role));
});

test('each variable is one that the product knows, and the blobs are shared', () => {
  const sources = readdirSync('src', { recursive: true, encoding: 'utf8' }).filter((file) =>
    file.endsWith('.ts'),
  );
  const known = new Set(sources.flatMap((file) => read(`src/${file}`).match(/\b[A-Z][A-Z\d_]+\b/g) ?? []));
  for (const { variables } of processes) {
    expect(variables.filter((name) => !known.has(name))).toEqual([]);
    expect(variables).toEqual(expect.arrayContaining(['TEMPORAL_ADDRESS', 'PERDURE_BLOB_URL']));
  }
});

test('a worker is not killed before it has drained', () => {
  for (const { args, graceSeconds } of processes.filter(({ role }) => role === 'worker'))
    expect(graceSeconds).toBeGreaterThanOrEqual(Number(flagOf(args, 'drain')) + 10);
});

test('workers have the options that the sandbox asks for in a container', () => {
  const cure = bubblewrap(SandboxSettings.parse({}), {}).adviceFor('Operation not permitted');
  const asked = cure.match(/\w+=unconfined/g)!;
  expect(services.worker.security_opt).toEqual(expect.arrayContaining(asked));
  const { seccompProfile, appArmorProfile, procMount } = containerOf('worker').securityContext;
  expect({
    'seccomp=unconfined': seccompProfile.type === 'Unconfined',
    'apparmor=unconfined': appArmorProfile.type === 'Unconfined',
    'systempaths=unconfined': procMount === 'Unmasked' && podOf('worker').hostUsers === false,
  }).toEqual(Object.fromEntries(asked.map((option) => [option, true])));
});

test('the config for Kubernetes loads, for an API without the model’s key', async () => {
  const file = basename(flagOf(containerOf('api').args, 'config')!);
  expect(generated('perdure-config').files).toContain(file);
  const config = await load(defer, inKubernetes(file), { needsCredentials: false });
  expect([...config.agents.keys()]).toEqual(['default']);
});

test('while Temporal and S3 are down, the probes restart nothing, keep the APIs, and hold back a rollout of workers', async () => {
  const service = new Service(defer);
  const nowhere = `127.0.0.1:${await closedPort()}`;
  Object.assign(service.env, {
    TEMPORAL_ADDRESS: nowhere,
    PERDURE_BLOB_URL: services.api.environment.PERDURE_BLOB_URL,
    PERDURE_S3_ENDPOINT: `http://${nowhere}`,
    PERDURE_S3_ACCESS_KEY_ID: 'any',
    PERDURE_S3_SECRET_ACCESS_KEY: 'any-secret',
  });
  service.launch();
  await service.listening();
  const statusesOf = (role: string) =>
    Promise.all(
      ['startupProbe', 'livenessProbe', 'readinessProbe'].map(
        async (probe) => (await fetch(service.url + containerOf(role)[probe].httpGet.path)).status,
      ),
    );
  expect(await Promise.all(['api', 'worker'].map(statusesOf))).toEqual([
    [200, 200, 200],
    [200, 200, 503],
  ]);
});

test('Compose publishes only the gateway unasked, since Temporal and its UI ask for no key', () => {
  const published = Object.keys(services).filter((name) => services[name].ports && !services[name].profiles);
  expect(published).toEqual(['gateway']);
});
