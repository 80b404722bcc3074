/** By the words of the SDK's native core, which has no codes for most of these. The first match counts. */
const CURES: [RegExp, string][] = [
  [
    /valid authentication credentials|does not have permission/,
    'Temporal refuses these credentials. Check TEMPORAL_API_KEY, or the client certificate, and TEMPORAL_NAMESPACE.',
  ],
  [
    /NotValidForName/,
    'The server’s certificate is for another name. Check TEMPORAL_ADDRESS, or set TEMPORAL_TLS_SERVER_NAME.',
  ],
  [
    /InvalidCertificate/,
    'The server’s certificate is not trusted. Check its dates, or set TEMPORAL_TLS_SERVER_CA_CERT_PATH.',
  ],
  [/Namespace .* not found/, 'Create the namespace, or check TEMPORAL_NAMESPACE.'],
  [/InvalidContentType/, 'The server does not speak TLS. Check TEMPORAL_ADDRESS, or set TEMPORAL_TLS=false.'],
];
const NEVER_CONNECTED = /tcp connect error|dns error/;

/** What to do about a failure to connect, unless the server is simply not there. */
export function cureFor(cause: string, usesTls: boolean): string | undefined {
  const known = CURES.find(([words]) => words.test(cause))?.[1];
  if (known || NEVER_CONNECTED.test(cause) || !/transport/i.test(cause)) return known;
  // Under TLS 1.3, a client may learn of its certificate's refusal only from a closed connection.
  return usesTls
    ? 'The server hung up. If it wants a client certificate, check TEMPORAL_TLS_CLIENT_CERT_PATH and TEMPORAL_TLS_CLIENT_KEY_PATH.'
    : 'The server hung up. If it wants TLS, set TEMPORAL_TLS=true.';
}
