import { createHash } from 'node:crypto';
import { Name } from '../domain/scalars.js';

const [MAX_CHARS, HASH_CHARS] = [64, 8];

/** A name that every provider takes. It depends on the real one alone, so no other tool's coming or going changes it. */
export function aliasOf(realName: string): string {
  if (Name.safeParse(realName).success) return realName;
  const hash = createHash('sha256').update(realName).digest('hex').slice(0, HASH_CHARS);
  return `${realName.replace(/[^\w-]/g, '_').slice(0, MAX_CHARS - HASH_CHARS - 1)}_${hash}`;
}
