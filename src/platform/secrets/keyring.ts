import { createCipheriv, createDecipheriv, createHash, randomBytes } from 'node:crypto';
import { closeSync, existsSync, fsyncSync, openSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { decodeFile } from '../../domain/decode.js';
import { Refusal } from '../../domain/refusal.js';

const CIPHER = 'aes-256-gcm';
const IV_BYTES = 12;
const TAG_BYTES = 16;

export interface Sealed {
  /** Which key sealed it. */
  key_id: string;
  ciphertext: string;
}

const idOfKey = (key: Buffer) => createHash('sha256').update(key).digest('hex').slice(0, 16);

/** A generated key would be another in each process that shares a database, so only SQLite has one. */
export function keyringOf(dataDir: string, env: NodeJS.ProcessEnv): Keyring {
  return new Keyring(env.PERDURE_VAULT_KEY, env.DATABASE_URL ? undefined : join(dataDir, 'vault-key'));
}

/** The vault's keys: the first seals, and any of them opens. */
export class Keyring {
  /** With no `PERDURE_VAULT_KEY`, keys are generated and kept in `file`, if there is one. */
  constructor(
    private readonly fromEnv: string | undefined,
    private readonly file: string | undefined,
  ) {
    this.#keys();
  }

  /** `place` is authenticated with it, so a row that is copied to another tenant or name does not open. */
  seal(value: string, place: string): Sealed {
    if (this.#keys().length === 0) this.renew();
    const [key] = this.#keys();
    if (!key)
      throw new Refusal(
        'not_ready',
        'The vault needs PERDURE_VAULT_KEY, the same in every process. Make one with: openssl rand -hex 32',
      );
    const iv = randomBytes(IV_BYTES);
    const cipher = createCipheriv(CIPHER, key, iv).setAAD(Buffer.from(place));
    const body = Buffer.concat([cipher.update(value), cipher.final()]);
    const ciphertext = Buffer.concat([iv, cipher.getAuthTag(), body]).toString('base64');
    return { key_id: idOfKey(key), ciphertext };
  }

  /** Returns nothing if the value's key is not here, or if the value has been tampered with. */
  open({ key_id, ciphertext }: Sealed, place: string): string | undefined {
    const key = this.#keys().find((each) => idOfKey(each) === key_id);
    if (!key) return undefined;
    const bytes = Buffer.from(ciphertext, 'base64');
    const iv = bytes.subarray(0, IV_BYTES);
    const body = bytes.subarray(IV_BYTES + TAG_BYTES);
    try {
      const decipher = createDecipheriv(CIPHER, key, iv, { authTagLength: TAG_BYTES });
      decipher.setAAD(Buffer.from(place)).setAuthTag(bytes.subarray(IV_BYTES, IV_BYTES + TAG_BYTES));
      return Buffer.concat([decipher.update(body), decipher.final()]).toString();
    } catch {
      return undefined;
    }
  }

  holds(keyId: string): boolean {
    return this.#keys().some((key) => idOfKey(key) === keyId);
  }

  /** Adds a new first key, unless the keys come from the environment. The old ones stay, so a crash loses nothing. */
  renew(): void {
    this.#save([randomBytes(32), ...this.#keys()]);
  }

  retire(stillInUse: string[]): void {
    this.#save(this.#keys().filter((key, index) => index === 0 || stillInUse.includes(idOfKey(key))));
  }

  #keys(): Buffer[] {
    const text =
      this.fromEnv ||
      (this.file && existsSync(this.file) ? decodeFile(readFileSync(this.file), this.file) : '');
    return text
      .split(/[\s,]+/)
      .filter(Boolean)
      .map((encoded) => {
        const key = Buffer.from(encoded, /^[\da-f]{64}$/i.test(encoded) ? 'hex' : 'base64');
        if (key.length === 32) return key;
        throw new Error(
          `${this.fromEnv ? 'PERDURE_VAULT_KEY' : this.file}: each key must be 32 bytes, in hex or base64. Make one with: openssl rand -hex 32`,
        );
      });
  }

  #save(keys: Buffer[]): void {
    if (this.fromEnv || !this.file) return;
    const text = keys.map((key) => `${key.toString('hex')}\n`).join('');
    writeFileSync(`${this.file}.new`, text, { mode: 0o600, flush: true });
    renameSync(`${this.file}.new`, this.file);
    // Without a sync of the folder, a power cut could keep what the new key sealed and lose the key.
    const folder = openSync(dirname(this.file), 'r');
    try {
      fsyncSync(folder);
    } finally {
      closeSync(folder);
    }
  }
}
