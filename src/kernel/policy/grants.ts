// A grant is an approver's word that a tool may be called for the rest of a run. The root run holds it for its tree.
import type { RunChange } from '../../platform/store/store.js';
import { type RunRow, pack, unpack } from '../../platform/store/tables.js';

/** What `for_rest_of_run` grants when it is said of a repeat. No tool's name has a space. */
export const grantToRepeat = (tool: string) => `${tool} again`;

export function grantedTools(root: RunRow): string[] {
  return (unpack(root.granted) ?? []).filter((grant) => !grant.includes(' '));
}

export function dropGrant({ root }: RunChange, tool: string): void {
  const left = (unpack(root.run.granted) ?? []).filter(
    (grant) => ![tool, grantToRepeat(tool)].includes(grant),
  );
  root.update({ granted: pack(left) });
}
