/** Deeper values overflow the stack of whatever walks them next. */
export const MAX_JSON_DEPTH = 100;

export function fitsDepth(value: unknown, levels = MAX_JSON_DEPTH): boolean {
  if (typeof value !== 'object' || value === null) return true;
  return levels > 0 && Object.values(value).every((child) => fitsDepth(child, levels - 1));
}
