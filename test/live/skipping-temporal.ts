// Temporal's test server, whose clock can be moved ahead. It comes from Maven Central, so it needs Java and Maven.
import { execFile, spawn } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { Client, credentials } from '@grpc/grpc-js';
import proto from '@temporalio/proto';
import { freePort, isListening } from '../../src/platform/net/ports.js';
import { type Defer, scratchDir } from '../support/scratch.js';
import { until } from '../support/until.js';

const POM = `<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>perdure</groupId>
  <artifactId>time-skipping</artifactId>
  <version>1</version>
  <dependencies>
    <dependency>
      <groupId>io.temporal</groupId>
      <artifactId>temporal-test-server</artifactId>
      <version>1.38.0</version>
    </dependency>
  </dependencies>
</project>`;
const SKIP_METHOD = '/temporal.api.testservice.v1.TestService/UnlockTimeSkippingWithSleep';
const { SleepRequest } = proto.temporal.api.testservice.v1;

export interface SkippingTemporal {
  address: string;
  /** Moves the server's clock ahead, and fires the timers that fall due on the way. */
  skip(seconds: number): Promise<void>;
}

export async function startSkippingTemporal(defer: Defer): Promise<SkippingTemporal> {
  const dir = scratchDir(defer);
  writeFileSync(join(dir, 'pom.xml'), POM);
  const listJars = ['-q', '-B', 'dependency:build-classpath', '-Dmdep.outputFile=classpath'];
  await promisify(execFile)('mvn', listJars, { cwd: dir });
  const classpath = readFileSync(join(dir, 'classpath'), 'utf8');

  const port = await freePort();
  const server = spawn('java', ['-cp', classpath, 'io.temporal.testserver.TestServer', String(port)], {
    env: { PATH: process.env.PATH },
    stdio: 'ignore',
  });
  defer(() => server.kill('SIGKILL'));
  await until('the test server to listen', () => isListening(port));

  const address = `127.0.0.1:${port}`;
  const client = new Client(address, credentials.createInsecure());
  defer(() => client.close());
  const unchanged = (bytes: Buffer) => bytes;
  const skip = (seconds: number) =>
    new Promise<void>((resolve, reject) => {
      const request = SleepRequest.encode(SleepRequest.fromObject({ duration: { seconds } })).finish();
      client.makeUnaryRequest(SKIP_METHOD, unchanged, unchanged, Buffer.from(request), (error) =>
        error ? reject(error) : resolve(),
      );
    });
  return { address, skip };
}
