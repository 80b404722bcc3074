import { sleep } from '@temporalio/workflow';
import type { DeliveryRef } from '../src/domain/control.js';
import { attemptDelivery } from './activities.js';

export async function deliverWebhook(delivery: DeliveryRef): Promise<void> {
  for (let attempt = 1; ; attempt++) {
    const waitMs = await attemptDelivery({ ...delivery, attempt });
    if (waitMs === null) return;
    await sleep(waitMs);
  }
}
