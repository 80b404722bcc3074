import { proxyActivities } from '@temporalio/workflow';
import { loop } from './loop.mjs';

const activities = proxyActivities({ startToCloseTimeout: '10m' });

export const usual = (first) => loop(first, activities);

export async function byReference(first) {
  for (let step = 1; ;) {
    const { answer, calls } = await activities.modelStep(step, step === 1 ? first : undefined);
    if (answer) return answer;
    await Promise.all(Array.from({ length: calls }, (_, index) => activities.toolStep(step, index)));
    step += calls + 1;
  }
}
