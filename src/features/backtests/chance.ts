/**
 * McNemar's exact test, two-sided. Of the runs that only one of two agents changed, `a` fell to one and `b` to the
 * other. Returns how often tosses of a fair coin would fall at least as unevenly.
 */
export function chanceOfGap(a: number, b: number): number {
  const tosses = a + b;
  // In logarithms, since 2 to the power of a few thousand is more than a number holds.
  let logChance = -tosses * Math.LN2;
  let tail = 0;
  for (let heads = 0; heads <= Math.min(a, b); heads++) {
    tail += Math.exp(logChance);
    logChance += Math.log((tosses - heads) / (heads + 1));
  }
  return Math.min(1, 2 * tail);
}
