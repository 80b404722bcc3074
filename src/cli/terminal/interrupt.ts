import { note } from './output.js';

/** While `work` lasts, Ctrl-C calls `cancel`. A second one leaves at once. */
export async function cancellingOnInterrupt<T>(
  cancel: () => Promise<unknown>,
  work: () => Promise<T>,
): Promise<T> {
  let isCancelling = false;
  const onInterrupt = () => {
    if (isCancelling) process.exit(130);
    isCancelling = true;
    note('Cancelling…', 'yellow');
    cancel().catch((error: Error) => note(error.message, 'red'));
  };
  process.on('SIGINT', onInterrupt);
  return work().finally(() => process.off('SIGINT', onInterrupt));
}
