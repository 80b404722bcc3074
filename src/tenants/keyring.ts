import { createCipheriv, createDecipheriv, createHash, randomBytes } from 'node:crypto';
import { closeSync, existsSync, fsyncSync, openSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { decodeFile } from '../domain/decode.js';
import { Refusal } from '../domain/refusal.js';

const CIPHER = 'aes-256-gcm';
const [IV_BYTES, TAG_BYTES] = [12, 16];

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
    return {
      key_id: idOfKey(key),
      ciphertext: Buffer.concat([iv, cipher.getAuthTag(), body]).toString('base64'),
    };
  }

  /** Nothing, if its key is not here or it has been tampered with. */
  open({ key_id, ciphertext }: Sealed, place: string): string | undefined {
    const key = this.#keys().find((each) => idOfKey(each) === key_id);
    const bytes = Buffer.from(ciphertext, 'base64');
    if (!key) return undefined;
    try {
      const decipher = createDecipheriv(CIPHER, key, bytes.subarray(0, IV_BYTES), {
        authTagLength: TAG_BYTES,
      });
      decipher.setAAD(Buffer.from(place)).setAuthTag(bytes.subarray(IV_BYTES, IV_BYTES + TAG_BYTES));
      return Buffer.concat([
        decipher.update(bytes.subarray(IV_BYTES + TAG_BYTES)),
        decipher.final(),
      ]).toString();
    } catch {
      return undefined;
    }
  }

  holds(keyId: string): boolean {
    return this.#keys().some((key) => idOfKey(key) === keyId);
  }

  /** Puts a new key first, where the keys are ours to make. The old ones stay, so a crash here loses nothing. */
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
    writeFileSync(`${this.file}.new`, keys.map((key) => `${key.toString('hex')}\n`).join(''), {
      mode: 0o600,
      flush: true,
    });
    renameSync(`${this.file}.new`, this.file);
    // Or a power cut could keep what the new key sealed, and lose the key.
    const folder = openSync(dirname(this.file), 'r');
    try {
      fsyncSync(folder);
    } finally {
      closeSync(folder);
    }
  }
}
