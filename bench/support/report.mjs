// The figures of a bench, each beside its target.
const rows = [];
let hasMissed = false;

const show = (number) =>
  (number < 1000 ? Number(number.toPrecision(3)) : Math.round(number)).toLocaleString('en');

export function report(measure, value, { atMost, atLeast } = {}) {
  const target =
    atMost !== undefined
      ? `at most ${show(atMost)}`
      : atLeast !== undefined
        ? `at least ${show(atLeast)}`
        : '';
  const isMet = value <= (atMost ?? Infinity) && value >= (atLeast ?? -Infinity);
  hasMissed ||= !isMet;
  rows.push(`| ${measure} | ${show(value)} | ${target}${isMet ? '' : ': **missed**'} |`);
  console.error(rows.at(-1));
}

/** Returns whether every target was met. */
export function printTable() {
  console.log(['', '| Measure | Perdure | Target |', '|---|---|---|', ...rows].join('\n'));
  return !hasMissed;
}
