import { findTemporal } from '../../dist/src/temporal/binary.js';

/** Once, with progress shown, and not inside the time limit of whichever test comes first. */
export default async function fetchPrograms() {
  await findTemporal({ env: process.env, progress: (message) => console.error(message) });
}
