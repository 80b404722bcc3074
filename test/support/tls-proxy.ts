// What stands in front of a production Temporal: TLS, and a check of the client's certificate or API key.
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { type ServerHttp2Stream, connect, constants, createSecureServer } from 'node:http2';
import type { AddressInfo, Socket } from 'node:net';
import { join } from 'node:path';

type Defer = (cleanup: () => unknown) => void;

/** The paths of two PEM files. */
export interface Identity {
  cert: string;
  key: string;
}

/** Without an issuer it is an authority. */
export function makeIdentity(
  dir: string,
  name: string,
  issuer?: Identity,
  hosts = ['*.example.test'],
): Identity {
  const identity = { cert: join(dir, `${name}.crt`), key: join(dir, `${name}.key`) };
  const extensions = issuer
    ? ['basicConstraints=CA:FALSE', `subjectAltName=IP:127.0.0.1,DNS:${hosts.join(',DNS:')}`]
    : ['basicConstraints=critical,CA:TRUE'];
  execFileSync(
    'openssl',
    [
      'req',
      '-x509',
      '-config',
      '/dev/null',
      '-nodes',
      '-days',
      '2',
      '-subj',
      `/CN=${name}`,

      '-newkey',
      'ec',
      '-pkeyopt',
      'ec_paramgen_curve:P-256',
      '-keyout',
      identity.key,
      '-out',
      identity.cert,
      ...(issuer ? ['-CA', issuer.cert, '-CAkey', issuer.key] : []),
      ...extensions.flatMap((extension) => ['-addext', extension]),
    ],
    { stdio: 'pipe' },
  );
  return identity;
}

/** Returns its address. */
export async function startTlsProxy(
  defer: Defer,
  { to, own, clientsOf, apiKey }: { to: string; own: Identity; clientsOf?: Identity; apiKey?: string },
): Promise<string> {
  const upstream = connect(`http://${to}`).on('error', () => {});
  const server = createSecureServer({
    cert: readFileSync(own.cert),
    key: readFileSync(own.key),
    ...(clientsOf && { ca: readFileSync(clientsOf.cert), requestCert: true, rejectUnauthorized: true }),
  });
  server.on('stream', (stream: ServerHttp2Stream, { authorization, ...headers }) => {
    stream.on('error', () => {});
    if (apiKey && authorization !== `Bearer ${apiKey}`) {
      const unauthenticated = { 'grpc-status': 16, 'grpc-message': 'Request unauthorized.' };
      return stream.respond({ 'content-type': 'application/grpc', ...unauthenticated }, { endStream: true });
    }
    const call = upstream.request({ ...headers, ':scheme': 'http' });
    let trailers = {};
    call.on('trailers', (received) => (trailers = received));
    call.on('response', (received) => {
      if (stream.destroyed) return;
      // A gRPC error is headers and nothing else.
      if ('grpc-status' in received) return stream.respond(received, { endStream: true });
      stream.respond(received, { waitForTrailers: true });
      call.pipe(stream.once('wantTrailers', () => stream.sendTrailers(trailers)));
    });
    call.on('error', () => stream.destroy());
    stream.once('close', () => call.close(constants.NGHTTP2_CANCEL)).pipe(call);
  });

  const sockets: Socket[] = [];
  server.on('connection', (socket: Socket) => sockets.push(socket));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  defer(() => [upstream, ...sockets].forEach((each) => each.destroy()));
  defer(() => server.close());
  return `127.0.0.1:${(server.address() as AddressInfo).port}`;
}
