import { useCallback, useState } from 'react';
import type { Approval, Perdure } from '../../../src/sdk/client/index.js';
import { isOpen } from './deciding.js';

/** As many as one request can decide. */
export const MAX_SELECTED = 1000;

export interface Selection {
  /** Oldest first. */
  approvals: Approval[];
  has: (id: string) => boolean;
  toggle: (approval: Approval) => void;
  set: (approvals: Approval[]) => void;
}

/** Whatever `listed` shows to have been settled is no longer selected. */
export function useSelection(listed: Approval[]): Selection {
  const [chosen, setChosen] = useState<Approval[]>([]);
  const toggle = useCallback((approval: Approval) => {
    setChosen((before) => {
      const others = before.filter(({ id }) => id !== approval.id);
      return others.length < before.length || others.length >= MAX_SELECTED ? others : [...others, approval];
    });
  }, []);
  const settled = new Set(
    chosen.length > 0 ? listed.filter((each) => !isOpen(each)).map(({ id }) => id) : [],
  );
  const approvals = chosen.filter(({ id }) => !settled.has(id)).sort((a, b) => (a.id < b.id ? -1 : 1));
  const ids = new Set(approvals.map(({ id }) => id));
  return { approvals, has: (id) => ids.has(id), toggle, set: setChosen };
}

/** A repeat of a call that was made, and a call past an allowance, must be read and selected one by one. */
export const hasWarning = ({ already_made, allowances }: Approval) => (already_made ?? allowances) !== null;

/** The oldest calls that this key may decide, whether or not the list has come to them. */
export async function findSelectable(client: Perdure, tool: string | undefined): Promise<Approval[]> {
  const found: Approval[] = [];
  let cursor: string | undefined;
  do {
    const page = await client.approvals({ status: 'pending', kind: 'tool_call', tool, cursor, limit: 1000 });
    found.push(...page.data.filter((approval) => approval.may_decide && !hasWarning(approval)));
    cursor = page.next_cursor ?? undefined;
  } while (cursor && found.length < MAX_SELECTED);
  return found.slice(0, MAX_SELECTED);
}
