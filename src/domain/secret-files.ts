const ENV_FILE = /^\.env(rc)?([._-].+)?$|\.env$/i;
const EXAMPLE = /(^|[._-])(example|sample|template)([._-]|$)/i;
const CREDENTIALS = /^(\.(npmrc|netrc|pypirc|pgpass|git-credentials)|id_(rsa|dsa|ecdsa|ed25519))$/i;

/** Whether a file of this name usually holds credentials, and so is not to be copied to an agent unasked. */
export function tendsToHoldSecrets(name: string): boolean {
  return CREDENTIALS.test(name) || (ENV_FILE.test(name) && !EXAMPLE.test(name));
}
