/** The service cannot keep what it is given. That is no fault of a run's, and passes when an operator has seen to it. */
export class StorageFault extends Error {
  constructor(
    readonly code: 'disk_full' | 'storage_unavailable',
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }

  /** For tenants. Its own words name a bucket or a host. */
  get publicMessage(): string {
    return this.code === 'disk_full' ? this.message : 'The database or the store of files cannot be reached.';
  }
}

/** The system's, SQLite's and PostgreSQL's. */
const DISK_FULL = ['ENOSPC', 'EDQUOT', 'SQLITE_FULL', '53100'];

export const diskFull = () => new StorageFault('disk_full', 'The disk is full.');

export function storageFaultOf(error: unknown): StorageFault | undefined {
  if (error instanceof StorageFault) return error;
  if (!(error instanceof Error)) return undefined;
  return DISK_FULL.includes((error as NodeJS.ErrnoException).code ?? '')
    ? diskFull()
    : storageFaultOf(error.cause);
}
