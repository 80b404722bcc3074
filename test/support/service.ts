import { afterAll, beforeAll } from '@jest/globals';
import { useCleanup } from './hooks.js';
import { type Outside, configFor } from './outside.js';
import { Service } from './service-process.js';

// The class has a file of its own, since `npm run chaos` uses it outside Jest.
export * from './service-process.js';

/** One service for a whole file. */
export function useService(outside: Outside, prepare?: (service: Service) => unknown): Service {
  const service = new Service(useCleanup(afterAll));
  beforeAll(async () => {
    service.config = configFor(outside);
    await prepare?.(service);
    await service.start();
  });
  return service;
}
