/** The service cannot store data. This is not a run's fault, and it passes once an operator has fixed the cause. */
export class StorageFault extends Error {
  constructor(
    readonly code: 'disk_full' | 'storage_unavailable',
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }

  /** The message for tenants, since the full one names a bucket or a host. */
  get publicMessage(): string {
    return this.code === 'disk_full' ? this.message : 'The database or the store of files cannot be reached.';
  }
}

/** The error codes of the operating system, SQLite and PostgreSQL. */
const DISK_FULL = ['ENOSPC', 'EDQUOT', 'SQLITE_FULL', '53100'];

export const diskFull = () => new StorageFault('disk_full', 'The disk is full.');

export function storageFaultOf(error: unknown): StorageFault | undefined {
  if (error instanceof StorageFault) return error;
  if (!(error instanceof Error)) return undefined;
  return DISK_FULL.includes((error as NodeJS.ErrnoException).code ?? '')
    ? diskFull()
    : storageFaultOf(error.cause);
}
