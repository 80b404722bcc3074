import { isUtf8 } from 'node:buffer';
import { type PathLike, closeSync, constants, openSync, readdirSync, readlinkSync } from 'node:fs';

const { O_RDONLY, O_DIRECTORY, O_NOFOLLOW } = constants;

/**
 * A folder that code may be changing as we use it. On Linux its contents are reached through its
 * descriptor, so swapping a folder above it for a link leads us nowhere else. On other systems the
 * sandbox is paused instead.
 */
export class PinnedDir {
  private constructor(
    readonly fd: number,
    /** Good only for a look that reveals nothing, such as whether a file has changed. */
    readonly unpinnedPath: string,
  ) {}

  static open(path: string): PinnedDir {
    return new PinnedDir(openSync(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW), path);
  }

  child(name: string): PinnedDir {
    return new PinnedDir(
      openSync(this.at(name), O_RDONLY | O_DIRECTORY | O_NOFOLLOW),
      `${this.unpinnedPath}/${name}`,
    );
  }

  /** The last name may still be a link, so open it with `O_NOFOLLOW` or `O_EXCL`. */
  at(name: string): PathLike {
    return toBytes(
      `${process.platform === 'linux' ? `/proc/self/fd/${this.fd}` : this.unpinnedPath}/${name}`,
    );
  }

  names(): string[] {
    return readdirSync(this.at('.'), 'buffer').map(toText);
  }

  linkTarget(name: string): string {
    return toText(readlinkSync(this.at(name), 'buffer'));
  }

  close(): void {
    closeSync(this.fd);
  }
}

/** A name need not be UTF-8. Its high bytes then become lone surrogates, which JSON keeps. */
function toText(name: Buffer): string {
  return isUtf8(name)
    ? name.toString()
    : String.fromCharCode(...[...name].map((byte) => (byte < 0x80 ? byte : 0xdc00 + byte)));
}

export function toBytes(text: string): string | Buffer {
  if (text.isWellFormed()) return text;
  return Buffer.concat(
    [...text].map((char) => (char.isWellFormed() ? Buffer.from(char) : Buffer.of(char.charCodeAt(0) & 0xff))),
  );
}
