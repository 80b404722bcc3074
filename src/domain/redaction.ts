export const REDACTED = '[redacted]';

/** Shorter values, such as a local server's "none", would match ordinary text. */
export const MIN_VALUE_CHARS = 8;
const MIN_LINE_CHARS = 16;

// A name that ends like a secret's. Paging tokens are left alone, since a model needs them to go on.
const NAME = String.raw`(?:password|passwd|passphrase|secret|(?<!(?:page|next|continuation|sync)[_-]?)token|(?:api|access|secret|private)[_-]?key)`;
const NOT_A_PLACEHOLDER = String.raw`(?![$<{\[(%*])`;

/** The first group is kept and the rest replaced. Each starts at a fixed word, so none takes more than linear time. */
const PATTERNS = [
  /(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----)(?:[A-Za-z0-9+/=\r\n]|\\[rn]){16,65536}/g,
  // "password": "…", password = '…'
  new RegExp(
    String.raw`(${NAME}["']?[ \t]{0,4}[:=][ \t]{0,4}")${NOT_A_PLACEHOLDER}(?:[^"\\\n]|\\.){3,4096}(?=")`,
    'gi',
  ),
  new RegExp(
    String.raw`(${NAME}["']?[ \t]{0,4}[:=][ \t]{0,4}')${NOT_A_PLACEHOLDER}[^'\n]{3,4096}(?=')`,
    'gi',
  ),
  // The same, within a JSON string.
  new RegExp(String.raw`(${NAME}\\"[ \t]{0,4}:[ \t]{0,4}\\")[^"\\\n]{3,4096}(?=\\")`, 'gi'),
  // DB_PASSWORD=…, --password=…, ?token=…; but not code, as in f(password=password).
  new RegExp(
    String.raw`((?:PASSWORD|PASSWD|PASSPHRASE|SECRET|TOKEN|_PASS|_PWD|(?:API|ACCESS|SECRET|PRIVATE)_?KEY)=)${NOT_A_PLACEHOLDER}[^\s"'\\]{3,4096}`,
    'g',
  ),
  new RegExp(String.raw`((?:^|[?&;]|--)[\w.-]{0,40}${NAME}=)${NOT_A_PLACEHOLDER}[^\s"'\\&;]{3,4096}`, 'gim'),
  // A YAML or header line whose value has a digit, which a type's name seldom has.
  new RegExp(
    String.raw`(${NAME}: )${NOT_A_PLACEHOLDER}(?=[^\s"'\\;,()]{0,4096}\d)[^\s"'\\;,()]{6,4096}(?=\r?$)`,
    'gim',
  ),
  /(authorization\\?["']?[:=] ?\\?["']?(?:basic|bearer|token) )[\w.~+/=-]{6,8192}/gi,
  /(:\/\/[^\s:/@"]{0,256}:)[^\s/"\\]{1,256}(?=@)/g,
  /(\b)(?:sk-[\w-]{20,512}|[sr]k_live_\w{16,256}|gh[pousr]_\w{30,256}|github_pat_\w{30,256}|glpat-[\w-]{20,256}|xox[abprs]-[\w-]{10,256}|(?:AKIA|ASIA)[A-Z0-9]{16}\b|AIza[\w-]{35}|pdr_[0-9a-f]{48})/g,
];

export type Redact = (text: string) => string;

/** Replaces these values, in the forms that a URL, JSON or base64 gives them, and whatever looks like a credential. */
export function redactor(values: Iterable<string>): Redact {
  const forms = [...values]
    .filter((value) => value.length >= MIN_VALUE_CHARS)
    .flatMap((value) => [
      value,
      encodeURIComponent(value.toWellFormed()),
      JSON.stringify(value).slice(1, -1),
      Buffer.from(value).toString('base64').replace(/=+$/, ''),
      ...value.split(/\r?\n/).filter((line) => line.length >= MIN_LINE_CHARS && !line.startsWith('-----')),
    ]);
  const longestFirst = [...new Set(forms)].sort((a, b) => b.length - a.length);
  return (text) => {
    const withoutValues = longestFirst.reduce((rest, form) => rest.replaceAll(form, REDACTED), text);
    return PATTERNS.reduce((rest, pattern) => rest.replace(pattern, `$1${REDACTED}`), withoutValues);
  };
}

/** Holds text back until its line is whole, since a secret may be split between chunks. What never ends is in the result. */
export function lineByLine(redact: Redact): (chunk: string, isLast?: boolean) => string {
  let held = '';
  return (chunk, isLast = false) => {
    held += chunk;
    if (!isLast && !chunk.includes('\n')) return '';
    const openKey = /-----BEGIN [A-Z ]*PRIVATE KEY-----(?![^]*-----END)/.exec(held)?.index;
    const end = isLast ? held.length : held.lastIndexOf('\n', openKey) + 1;
    const whole = held.slice(0, end);
    held = held.slice(end);
    return redact(whole);
  };
}
