// JSON can hold any number, and JavaScript rounds most long ones in silence: a 64-bit id becomes another id.

/** A program prints a floating-point number with up to this many digits, of which the last may be noise. */
const FLOAT_DIGITS = 17;
const MAY_BE_INEXACT = /[\d.]{16}|[eE][+-]?\d{3}/;

/** Whether this decimal literal keeps its value when it is read as a number and written again. */
export function isExactNumber(literal: string): boolean {
  const value = Number(literal);
  if (!Number.isFinite(value)) return false;
  const digits = significantDigits(literal);
  if (digits === significantDigits(String(value))) return true;
  const isFloat = /[eE]/.test(literal) || (value !== 0 && Math.abs(value) < 2 ** 32);
  return isFloat && value !== 0 && digits.length <= FLOAT_DIGITS;
}

function significantDigits(literal: string): string {
  const digits = literal.replace(/[eE].*|\D/g, '');
  let end = digits.length;
  while (digits[end - 1] === '0') end -= 1;
  return digits.slice(0, end).replace(/^0+/, '');
}

/** The start and the end of each number in valid JSON that would be rounded. */
export function* inexactNumbersIn(json: string): Iterable<[start: number, end: number]> {
  if (!MAY_BE_INEXACT.test(json)) return;
  let isInString = false;
  for (const { 0: token, index } of json.matchAll(/\\.|"|-?\d[\d.eE+-]*/g)) {
    if (token === '"') isInString = !isInString;
    else if (!isInString && !isExactNumber(token)) yield [index, index + token.length];
  }
}

export class InexactNumber extends SyntaxError {
  constructor(literal: string) {
    super(
      `the number ${literal.slice(0, 60)} has more digits than can be kept exactly; write it as a string`,
    );
  }
}

/** Throws `InexactNumber` if valid JSON has a number that would be rounded. */
export function requireExactNumbers(json: string): void {
  for (const [start, end] of inexactNumbersIn(json)) throw new InexactNumber(json.slice(start, end));
}

/** Replaces a number that a library may have rounded in parsing it, so that it cannot pass for exact. */
export function markRounded(value: unknown): unknown {
  if (typeof value !== 'number') return value;
  const mayBeRounded = Math.abs(value) > Number.MAX_SAFE_INTEGER && Math.abs(value) < 1e21;
  return mayBeRounded ? `[about ${value.toExponential(3)}: too many digits to be read exactly]` : value;
}
