// Sets the steps of a rehearsal beside those of its original.
import { diffArrays } from 'diff';
import stringify from 'safe-stable-stringify';
import type { BacktestRun, Run, Step } from '../../../src/sdk/client/index.js';

/** Something that a run said or did, or its end. */
export type Moment =
  | { kind: 'said'; step: number; text: string }
  | { kind: 'call'; step: number; call: Extract<Step, { kind: 'tool' }> }
  | { kind: 'end'; run: Run };

export interface Row {
  before?: Moment;
  after?: Moment;
  differs: boolean;
  /** If the same call would now be allowed, asked about or denied instead. */
  verdict?: BacktestRun['verdicts'][number];
}

export function momentsOf(run: Run, steps: Step[]): Moment[] {
  const turns = steps.filter((step) => step.kind === 'model' && step.purpose === 'turn');
  const answer = run.status === 'completed' ? turns.at(-1) : undefined;
  const moments = steps.flatMap((step): Moment[] => {
    if (step.kind === 'tool') return [{ kind: 'call', step: step.step, call: step }];
    const isSaid = step.purpose === 'turn' && step !== answer;
    return isSaid && step.text ? [{ kind: 'said', step: step.step, text: step.text }] : [];
  });
  return [...moments, { kind: 'end', run }];
}

function likenessOf(moment: Moment): string {
  if (moment.kind === 'said') return stringify([moment.text]);
  if (moment.kind === 'call') return stringify([moment.call.name, moment.call.arguments]);
  return stringify([moment.run.status, moment.run.output, moment.run.error?.code]);
}

const roleOf = (moment: Moment) => (moment.kind === 'call' ? `call ${moment.call.name}` : moment.kind);

export function align(before: Moment[], after: Moment[], verdicts: BacktestRun['verdicts']): Row[] {
  const alike = pairBy(before, after, likenessOf);
  // Between the moments that are the same, a call stands beside another call of its tool.
  const rows: Row[] = [];
  let unpaired: Pair[] = [];
  const settle = () => {
    const [left, right] = [
      unpaired.flatMap(([each]) => each ?? []),
      unpaired.flatMap(([, each]) => each ?? []),
    ];
    for (const [was, now] of pairBy(left, right, roleOf))
      rows.push({ before: was, after: now, differs: true });
    unpaired = [];
  };
  for (const [was, now] of alike) {
    if (!was || !now) unpaired.push([was, now]);
    else {
      settle();
      const verdict = verdicts.find(
        ({ tool, arguments: args }) => stringify([tool, args]) === likenessOf(now),
      );
      rows.push({ before: was, after: now, differs: verdict !== undefined, verdict });
    }
  }
  settle();
  return rows;
}

type Pair = [Moment | undefined, Moment | undefined];

function pairBy(before: Moment[], after: Moment[], keyOf: (moment: Moment) => string): Pair[] {
  let [left, right] = [0, 0];
  return diffArrays(before.map(keyOf), after.map(keyOf)).flatMap(({ value, added, removed }) =>
    value.map((): Pair => [added ? undefined : before[left++], removed ? undefined : after[right++]]),
  );
}
