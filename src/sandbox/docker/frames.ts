import { Transform } from 'node:stream';

const HEADER_BYTES = 8;
const STDOUT = 1;

/**
 * Takes apart the stream of an attached container, and passes on its standard output. A frame is a
 * byte that names the stream, three unused, four of length, and the data.
 */
export function splitFrames(onErrorOutput: (data: Buffer) => void): Transform {
  let header = Buffer.alloc(0);
  let stream = STDOUT;
  let remaining = 0;
  return new Transform({
    transform(chunk: Buffer, _, done) {
      while (chunk.length > 0) {
        const part = chunk.subarray(0, remaining || HEADER_BYTES - header.length);
        chunk = chunk.subarray(part.length);
        if (remaining > 0) {
          remaining -= part.length;
          if (stream === STDOUT) this.push(part);
          else onErrorOutput(part);
        } else if ((header = Buffer.concat([header, part])).length === HEADER_BYTES) {
          stream = header.readUInt8(0);
          remaining = header.readUInt32BE(4);
          header = Buffer.alloc(0);
        }
      }
      done();
    },
  });
}
