import { isJsonObject } from './json.js';

export const REDACTED = '[redacted]';

/** Shorter values, such as a local server's "none", would match ordinary text. */
const MIN_VALUE_CHARS = 8;
const MIN_LINE_CHARS = 16;
const MAX_KEY_CHARS = 16_384;
const MAX_LINK_CHARS = 2048;

/** Enough for a private key or the longest credential of a known shape, with what leads up to it. */
const SHAPE_REACH = MAX_KEY_CHARS + 1024;
/** How much text a cut must keep beyond itself, for any secret across it to be found: 64 KB, percent-encoded. */
export const MAX_SECRET_REACH = 200_000;
const SLICE_CHARS = 2 ** 19;

export interface RedactOptions {
  /** Leaves the line breaks of a secret in place, so that lines keep their numbers. */
  keepsLines?: boolean;
  /** Returns only this part of the text. The rest still counts, so a secret across either end is found. */
  from?: number;
  to?: number;
}

export type Redact = (text: string, options?: RedactOptions) => string;
type Span = [start: number, end: number];

/** Replaces these values, in the forms that a URL, JSON, HTML, Markdown or base64 gives them, and unmistakable credentials. */
export function redactor(values: Iterable<string>): Redact {
  const forms = [...values].filter((value) => value.length >= MIN_VALUE_CHARS).flatMap(formsOf);
  const finders = [finderOf(forms), findPrivateKeys, findShapes, findNamed];
  const reach = forms.reduce((most, { length }) => Math.max(most, length), SHAPE_REACH);
  return (whole, { keepsLines = false, from = 0, to = whole.length } = {}) => {
    const offset = Math.max(0, from - reach);
    const text = whole.slice(offset, to + reach);
    const spans = finders.flatMap((find) => [...find(text)]).sort(([a], [b]) => a - b);
    const last = Math.min(to, whole.length) - offset;
    let [kept, at] = ['', from - offset];
    for (const [start, end] of spans) {
      if (start >= last) break;
      // One that starts earlier has had its mark, as part of another span or of the part before this one.
      if (start >= at) kept += text.slice(at, start) + REDACTED;
      if (keepsLines) kept += text.slice(Math.max(at, start), Math.min(end, last)).replace(/[^\n]/g, '');
      at = Math.max(at, end);
    }
    return kept + text.slice(at, last);
  };
}

/** Redacts text that may have megabytes, and lets other work run between its slices. */
export async function redactInSlices(redact: Redact, text: string): Promise<string> {
  let redacted = '';
  for (let from = 0; from < text.length; from += SLICE_CHARS) {
    if (from > 0) await new Promise((resolve) => setImmediate(resolve));
    redacted += redact(text, { from, to: from + SLICE_CHARS });
  }
  return redacted;
}

function formsOf(value: string): string[] {
  const bytes = Buffer.from(value);
  // Within longer base64, as of "user:value", it may start at any of three offsets.
  const within = [0, 1, 2].map((shift) =>
    Buffer.concat([Buffer.alloc(shift), bytes])
      .toString('base64')
      .slice(Math.ceil((shift * 4) / 3), Math.floor(((shift + bytes.length) * 4) / 3)),
  );
  return [
    value,
    encodeURIComponent(value.toWellFormed()),
    JSON.stringify(value).slice(1, -1),
    JSON.stringify(value).slice(1, -1).replaceAll('/', '\\/'),
    encodeURIComponent(value.toWellFormed()).replaceAll('%20', '+'),
    value.replaceAll('&', '&amp;').replaceAll('<', '&lt;').replaceAll('>', '&gt;'),
    value.replace(/[\\*`[\]_]/g, '\\$&'),
    bytes.toString('base64').replace(/=+$/, ''),
    ...within,
    ...value.split(/\r?\n/).filter((line) => line.length >= MIN_LINE_CHARS && !line.startsWith('-----')),
  ];
}

/** The finder makes one pass over the text, since a vault can hold a great many forms. */
function finderOf(forms: string[]): (text: string) => Iterable<Span> {
  // A shift of 4 bits leaves only the last 8 characters in 32.
  const roll = (hash: number, code: number) => (hash << 4) ^ code;
  const known = new Set(forms);
  const lengthsByStart = new Map<number, Set<number>>();
  for (const form of [...known].sort((a, b) => b.length - a.length)) {
    let hash = 0;
    for (let at = 0; at < MIN_VALUE_CHARS; at++) hash = roll(hash, form.charCodeAt(at));
    lengthsByStart.set(hash, (lengthsByStart.get(hash) ?? new Set<number>()).add(form.length));
  }
  return (text) => {
    const spans: Span[] = [];
    for (let [at, hash, from] = [0, 0, 0]; at < text.length && known.size > 0; at++) {
      hash = roll(hash, text.charCodeAt(at));
      const start = at + 1 - MIN_VALUE_CHARS;
      const lengths = start >= from && lengthsByStart.get(hash);
      if (!lengths) continue;
      const length = [...lengths].find((each) => known.has(text.slice(start, start + each)));
      if (length) spans.push([start, (from = start + length)]);
    }
    return spans;
  };
}

const PRIVATE_KEY = new RegExp(
  String.raw`(-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----)((?:(?!-----(?:BEGIN|END))[^]){0,${MAX_KEY_CHARS}})(-----END)?`,
  'g',
);
const KEY_LINE = /[A-Za-z0-9+/]{32}[A-Za-z0-9+/=]*/g;

/** A key may be indented, numbered, quoted or cut short. Code that only mentions the markers has no base64 after them. */
function* findPrivateKeys(text: string): Iterable<Span> {
  for (const { index, 1: marker = '', 2: body = '', 3: ending } of text.matchAll(PRIVATE_KEY)) {
    if (body.slice(0, 400).search(KEY_LINE) < 0) continue;
    const start = index + marker.length;
    if (ending) yield [start, start + body.length];
    else
      for (const line of body.matchAll(KEY_LINE))
        yield [start + line.index, start + line.index + line[0].length];
  }
}

/** What a template has in a value's place: $NAME, ${…}, {{…}}, {name}, <name>, [name], %NAME%, %s, ***. */
const PLACEHOLDER =
  /^(?:\$(?:[{(]|(?:\d|[A-Z_][A-Z\d_]*|[a-z_][a-z\d_]*|[A-Za-z_]+)(?![\w!#%*@^]))|\{[{%]|#?\{[\w.]*(?:[}[(]|$)|<(?:[^>]*>(?!\w)|[a-z]*$)|\[[A-Za-z_ ]+\]|%(?:\w+%|[sv]\b|\(\w+\))|[*.…]+$)/;

/** Credentials that are known by their form. Each is its pattern's group, or else the whole match. Unbounded, a repeat overflows the stack. */
const SHAPES = new RegExp(
  [
    /(?:[Aa]uthorization|AUTHORIZATION)\\?["']?[ \t]{0,4}[:=][ \t]{0,4}\\?["']?(?:[Bb]asic|[Bb]earer|[Tt]oken|BASIC|BEARER) ([\w.~+/=-]{6,8192})/,
    /:\/\/[^\s:/@"?#]{0,256}:(?!\d{1,5}[?#,'])([^\s/"\\]{1,256})(?=@)/,
    /<(?:[Pp]assword|[Pp]assphrase|\w{0,20}Secret|[Aa]piKey)>([^\s<]{3,256})(?=<\/)/,
    /\b(?:sk-(?=[a-z_-]{0,40}[\dA-Z]|\w{20})[\w-]{20,8192}|[sr]k_live_\w{16,8192}|gh[pousr]_\w{30,8192}|github_pat_\w{30,8192}|glpat-[\w-]{20,8192}|xox[abprs]-[\w-]{10,8192})/,
    /\b(?:AIza[\w-]{35}|pdr_[0-9a-f]{48}|npm_[A-Za-z0-9]{36}|eyJ[\w-]{10,256}\.eyJ[\w.-]{20,8192})/,
  ]
    .map(({ source }) => source)
    .join('|'),
  'g',
);

function* findShapes(text: string): Iterable<Span> {
  for (const match of text.matchAll(SHAPES)) {
    const [value, end] = [match.slice(1).find(Boolean) ?? match[0], match.index + match[0].length];
    if (!PLACEHOLDER.test(value) && !isInLink(text, match.index)) yield [end - value.length, end];
  }
}

/** A token in a link's query is there to be used, as in a signed download. A declared secret is still found there. */
function isInLink(text: string, at: number): boolean {
  const before = text.slice(Math.max(0, at - MAX_LINK_CHARS), at);
  const start = before.lastIndexOf('://');
  return start >= 0 && /^[^\s"'<>?]*\?[^\s"'<>]*$/.test(before.slice(start));
}

// A name that ends like a secret's. Those that end in a word of ordinary data must also pass `isCredential`.
const NAME = String.raw`pass(?:word|wd|phrase)|_pass|[_;] ?pwd|secret(?:_key_base)?|token|(?:api|access|account|secret|private|signing|encryption|master)[_-]?key`;
const CREDENTIAL_TOKEN = /(?:access|refresh|auth|api|bot|bearer|session|[_-]id|^id)[_-]?token$/i;

/** The name's ending and its closing quote, any type, the sign, and the value's opening quote. */
const NAMING = String.raw`(${NAME})(\\?["']\]?)?(?:: ?\w{1,20}(?= = ["']))?([ \t]{0,40}(?::=|=>|[:=])[ \t]{0,40})(\\?["'])?`;

const QUOTED: Record<string, RegExp> = {
  '"': /(?:[^"\\\n]|\\.){3,65536}(?=")/y,
  "'": /(?:[^'\\\n]|\\.){3,65536}(?=')/y,
  '\\"': /[^"\\\n]{3,65536}(?=\\")/y,
};
/** In `log("token: " + a + "b")`, the quote that seems to open a value closes a string. */
const BETWEEN_STRINGS = /^\s|^[+,.;)\]}].*[\s+,.:=([{]$/;
const NOT_A_SECRET =
  /^(?:true|false|null|none|undefined|required|optional|[~^<>=v]{0,2}\d+\.\d+\.[\dx]+(?:-[\w.]+)?)$/i;
const CALL =
  /^(?:[A-Za-z_][\w.]*[([](?:[\w.,]*[)\]](?!\w)|[\w.]+[,([]|$)|(?:process|os|self|this|settings|config|args)\.[A-Za-z_])/;
/** A variable, a type or a literal of code. Digits seldom come in those, but for the likes of Uint8Array. */
const EXPRESSION =
  /^(?:[[{(/=>:]|[&*!@$]{0,2}(?:[a-z_.]|(?<=int|base|sha|utf|bytes|oauth|password)\d{1,3}(?<!password\d+\d))+(?:$|[([<{|?:,;)\]}]|->|!$))/i;

interface Naming {
  /** The whole name, and the end of the line before it. */
  name: string;
  before: string;
  isQuoted: boolean;
  sign: string;
  opening: string | undefined;
}

function* findNamed(text: string): Iterable<Span> {
  const namings = new RegExp(NAMING, 'gi');
  for (let match; (match = namings.exec(text));) {
    const { index, 1: ending = '', 2: closing, 3: sign = '', 4: opening } = match;
    const lead = text.slice(Math.max(0, index - 80), index + ending.length);
    const line = lead.slice(lead.lastIndexOf('\n') + 1);
    let nameAt = line.length;
    while (/[\w.-]/.test(line.charAt(nameAt - 1))) nameAt -= 1;
    const isQuoted = Boolean(closing);
    const naming = { name: line.slice(nameAt), before: line.slice(0, nameAt), isQuoted, sign, opening };
    const start = namings.lastIndex;
    const length = (opening ? quotedSecret : bareSecret)(text, start, naming);
    if (length === 0) continue;
    namings.lastIndex = start + length;
    if (isCredential(naming, text.slice(start, start + Math.min(length, 256))) && !isInLink(text, index))
      yield [start, start + length];
  }
}

/** A coin is a token and a ticket is a pass, and a form's label for a password is just words. Those are left alone. */
function isCredential({ name, isQuoted }: Naming, value: string): boolean {
  if (isQuoted && /^[\p{L}\p{M}\s.,:!?'…-]*$/u.test(value)) return false;
  if (!/(?:token|_pass)$/i.test(name) || CREDENTIAL_TOKEN.test(name)) return true;
  const isVariable = !isQuoted && name === name.toUpperCase();
  return isVariable && /[a-z]/.test(value) && /\d/.test(value) && !value.startsWith('0x');
}

function matchAt(pattern: RegExp | undefined, text: string, at: number): string {
  if (pattern) pattern.lastIndex = at;
  return pattern?.exec(text)?.[0] ?? '';
}

/** Whether the value is a template, a version, a count, or just the name again. */
function isHarmless(name: string, value: string): boolean {
  const plain = (word: string) => word.replace(/[_-]/g, '').toLowerCase();
  if (value.length < 3 || PLACEHOLDER.test(value) || NOT_A_SECRET.test(value)) return true;
  if (plain(value) === plain(name.slice(name.lastIndexOf('.') + 1))) return true;
  return /token$/i.test(name) && /^\d{1,7}$/.test(value);
}

/** The length of the secret at `start`, or 0. */
function quotedSecret(text: string, start: number, { name, before, isQuoted, opening = '' }: Naming): number {
  const value = matchAt(QUOTED[opening], text, start);
  const isCode = isQuoted ? /\? ["']$/.test(before) : BETWEEN_STRINGS.test(value);
  return isCode || isHarmless(name, value.slice(0, 256)) ? 0 : value.length;
}

function bareSecret(text: string, start: number, { name, before, isQuoted, sign }: Naming): number {
  if (isQuoted || !/^=$|^: |^\s+=\s/.test(sign)) return 0;
  const isVariable = name === name.toUpperCase();
  // As in a query or a connection string, where & and ; part the fields.
  const isField = sign === '=' && /(?:[?&]|; ?|=[^\s,]+ )$/.test(before);
  const pattern =
    sign === '=' && (!isVariable || /[?&;]$/.test(before))
      ? /[^\s"'`\\&;]{1,65536}/y
      : /[^\s"'`\\]{1,65536}/y;
  // Judged by its start alone, so that a long line of near misses is not read over and over.
  const ahead = text.slice(start, start + 128);
  const value = matchAt(pattern, ahead, 0);
  if (isHarmless(name, value) || CALL.test(value)) return 0;

  const isData =
    sign === '=' &&
    (isVariable || isField || name.startsWith('-') || (before === '' && !/[,)]$/.test(value)));
  const isPassword = isVariable || !/token$|^secret$/i.test(name);
  // A lone word ends a line of YAML or of an INI file. Code has names of several words, and a comma or an indent.
  const isWord =
    isPassword &&
    (sign.startsWith(':') || before === '' || (sign === '=' && /\S/.test(before))) &&
    /^[a-z]{8,8192}(?:$|\r?\n|[ \t]+#)/.test(ahead);
  const isOdd = value.length >= 6 && !EXPRESSION.test(value) && (isPassword || /\d|.{16}/.test(value));
  if (!isData && !isWord && !isOdd) return 0;
  const whole = matchAt(pattern, text, start);
  return !isData && /[,;]$/.test(whole) ? whole.length - 1 : whole.length;
}

/** Holds text back until its line is whole, since a secret may be split between chunks. What never ends is in the result. */
export function lineByLine(redact: Redact): (chunk: string, isLast?: boolean) => string {
  let held = '';
  return (chunk, isLast = false) => {
    held += chunk;
    if (!isLast && !chunk.includes('\n')) return '';
    let end = isLast ? held.length : held.lastIndexOf('\n') + 1;
    const key = isLast ? undefined : [...held.slice(0, end).matchAll(PRIVATE_KEY)].at(-1);
    // A private key that reaches the end may have more lines to come.
    if (key && key.index + key[0].length === end) end = held.lastIndexOf('\n', key.index) + 1;
    const whole = held.slice(0, end);
    held = held.slice(end);
    return redact(whole);
  };
}

const ENV_FILE = /^\.env(rc)?([._-].+)?$|\.env$/i;
const EXAMPLE = /(^|[._-])(example|sample|template)([._-]|$)/i;
const CREDENTIALS = /^(\.(npmrc|netrc|pypirc|pgpass|git-credentials)|id_(rsa|dsa|ecdsa|ed25519))$/i;

/** Whether a file of this name usually holds credentials, and so is not to be copied to an agent unasked. */
export function tendsToHoldSecrets(name: string): boolean {
  return CREDENTIALS.test(name) || (ENV_FILE.test(name) && !EXAMPLE.test(name));
}

const SAMPLE_VALUE = 'Qx7-sample-value-4711';

/** A copy with every text redacted, and the whole of any text whose key marks it as a credential. */
export function redactData<T>(data: T, redact: Redact): T {
  const secretKeys = new Map<string, boolean>();
  const isSecretKey = (key: string) => {
    if (!secretKeys.has(key))
      secretKeys.set(key, redact(JSON.stringify({ [key]: SAMPLE_VALUE })).includes(REDACTED));
    return secretKeys.get(key);
  };
  const walk = (value: unknown, key = ''): unknown => {
    if (Array.isArray(value)) return value.map((item) => walk(item, key));
    if (isJsonObject(value))
      return Object.fromEntries(Object.entries(value).map(([name, each]) => [name, walk(each, name)]));
    if (typeof value !== 'string') return value;
    if (isSecretKey(key)) return REDACTED;
    return key === 'arguments' ? walkJson(value) : redact(value);
  };
  // A call's arguments must stay JSON, and stay as they were written unless something in them goes.
  const walkJson = (text: string) => {
    try {
      const value: unknown = JSON.parse(text);
      const redacted = JSON.stringify(walk(value));
      return redacted === JSON.stringify(value) ? text : redacted;
    } catch {
      return redact(text);
    }
  };
  return walk(data) as T;
}
