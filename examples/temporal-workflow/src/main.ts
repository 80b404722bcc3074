import { NativeConnection } from '@temporalio/worker';
import { Perdure } from 'perdure/client';
import { createWorker } from './worker.js';

const connection = await NativeConnection.connect({ address: process.env.TICKETS_TEMPORAL_ADDRESS });
const worker = await createWorker(connection, new Perdure({ key: process.env.PERDURE_API_KEY ?? '' }));
await worker.run();
