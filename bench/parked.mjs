// What runs that wait for an approval cost a worker. Run with `npm run bench:parked [-- FEW MANY]`.
import { randomInt } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { HARDWARE, median, startModel, withService } from './support/service.mjs';
import { residentMb } from './support/sizes.mjs';

const [FEW = 1000, MANY = 10_000] = process.argv.slice(2).map(Number);
const [AT_ONCE, REST_S, RESUMED, TARGET] = [16, 30, 50, 1.5];

const outside = await startModel(({ messages }) =>
  messages.some(({ role }) => role === 'tool') ? 'Paid.' : ['pay', {}],
);
const config = {
  providers: { mock: { type: 'openai', base_url: `${outside}/v1` } },
  tools: { pay: { type: 'http', url: `${outside}/pay`, description: 'Pays' } },
  agents: { clerk: { model: 'mock/any', tools: ['pay'] } },
};

/** Of the service's own process, without its Temporal server: the median of the second half of a rest. */
async function restingMb(pid) {
  const samples = [];
  for (let second = 0; second < REST_S; second++) {
    await sleep(1000);
    samples.push(residentMb(pid));
  }
  return median(samples.slice(REST_S / 2));
}

await withService(config, async ({ call, reach, pid }) => {
  const parked = [];
  let submitted = 0;
  const parkUpTo = async (count) => {
    while (submitted < count) {
      submitted += 1;
      parked.push(
        (await reach(await call('/v1/runs?wait=120', { agent: 'clerk', input: 'Pay.' }), 'waiting')).id,
      );
    }
  };

  const rows = [];
  for (const count of [0, FEW, MANY]) {
    const start = performance.now();
    await Promise.all(Array.from({ length: AT_ONCE }, () => parkUpTo(count)));
    const seconds = Math.round((performance.now() - start) / 1000);
    rows.push({ parked: count, 'seconds to park': seconds, 'resident MB': await restingMb(pid) });
    console.error(rows.at(-1));
  }

  const resumeMs = [];
  while (resumeMs.length < RESUMED && parked.length > 0) {
    const [id] = parked.splice(randomInt(parked.length), 1);
    const [approval] = (await call(`/v1/approvals?run_id=${id}`)).data;
    const start = performance.now();
    await call(`/v1/approvals/${approval.id}`, { decision: 'approve' });
    await reach(await call(`/v1/runs/${id}?wait=120`), 'completed');
    resumeMs.push(performance.now() - start);
  }

  const ratio = rows[2]['resident MB'] / rows[1]['resident MB'];
  console.log(HARDWARE);
  console.table(rows);
  console.log(`${MANY} take ${ratio.toFixed(2)} times the memory of ${FEW}; the target is ${TARGET}.`);
  console.log(
    `${resumeMs.length} chosen at random were approved and completed: median ${median(resumeMs)} ms, slowest ${Math.round(Math.max(...resumeMs))} ms.`,
  );
  if (ratio > TARGET) process.exitCode = 1;
});
