import type { RunChange } from '../store/run-change.js';
import { pack, unpack } from '../store/stored.js';

// Runs whose next call must wait for money that other calls of their tree hold. The oldest goes first, so
// that a dear call is not starved by cheap ones.

const lineOf = (root: RunChange) => unpack(root.run.money_line) ?? [];

export function isBehindInLine({ root, run }: RunChange): boolean {
  return (lineOf(root)[0] ?? run.id) !== run.id;
}

export function joinMoneyLine({ root, run }: RunChange): void {
  if (!lineOf(root).includes(run.id)) root.update({ money_line: pack([...lineOf(root), run.id]) });
}

export async function leaveMoneyLine({ root, run }: RunChange): Promise<void> {
  const line = lineOf(root);
  if (!line.includes(run.id)) return;
  root.update({ money_line: line.length > 1 ? pack(line.filter((id) => id !== run.id)) : null });
  if (line[0] === run.id) await wakeMoneyLine(root);
}

export async function wakeMoneyLine(root: RunChange): Promise<void> {
  const [first] = lineOf(root);
  if (first) await (await root.tx.lockRun(first)).tellWorkflow({ kind: 'budget' });
}
