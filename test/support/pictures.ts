import { randomBytes } from 'node:crypto';
import sharp from 'sharp';

/** A picture in one colour, which `shade` tells from others of its size. */
export function plain(width: number, height: number, shade = 0) {
  return sharp({ create: { width, height, channels: 3, background: { r: shade, g: 90, b: 200 } } });
}

/** A picture that does not compress. */
export function noise(width: number, height: number) {
  return sharp(randomBytes(width * height * 3), { raw: { width, height, channels: 3 } });
}

export const dataUrl = (bytes: Buffer) => `data:image/png;base64,${bytes.toString('base64')}`;
