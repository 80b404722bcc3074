// Counts how often a turn waits for PostgreSQL, at a relay between the two. The service's chores count too.
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { createJiti } from 'jiti';
import { startService } from './support/service.mjs';
import { Task, configFor } from './support/workload.mjs';

const TURNS = 200;

export async function roundTrips({ outside, defer, report }) {
  const { findPostgres, startPostgres } = await createJiti(import.meta.url).import(
    '../test/chaos/postgres.ts',
  );
  const url = new URL((await startPostgres(defer, await findPostgres())).url);
  const port = Number(url.port);
  let trips = 0;
  const relay = createServer({ noDelay: true }, (client) => {
    const server = connect({ port, host: url.hostname, noDelay: true });
    let isAnswered = true;
    server.on('data', () => (isAnswered = true));
    client.on('data', () => {
      if (isAnswered) trips++;
      isAnswered = false;
    });
    for (const socket of [client, server]) socket.on('error', () => undefined);
    client.pipe(server).pipe(client);
  });
  await once(relay.listen(0, '127.0.0.1').unref(), 'listening');
  url.port = relay.address().port;

  const service = await startService(configFor(outside), { DATABASE_URL: url.href });
  defer(service.stop);
  await service.run({ agent: 'reader', input: new Task(20).input });
  trips = 0;
  await service.run({ agent: 'reader', input: new Task(TURNS).input });
  report('PostgreSQL: round trips a turn', trips / TURNS, { atMost: 16 });
}
