import { parse } from 'shell-quote';

/** Words that hold nothing which a shell acts on but globs. A parser alone would take a line end for a space. */
const PLAIN = /^(?:[^\p{Cc};&|<>()$`\\{}#!'"]|\t|'[^']*'|"[^"$`\\]*")*$/u;
const MAX_PLAIN_CHARS = 20_000;
const ASSIGNMENT = /^\w+=/;
/** Programs whose arguments are another command. */
const RUNNERS =
  /^(sudo|doas|env|command|builtin|exec|eval|nohup|setsid|time|timeout|nice|ionice|stdbuf|xargs|find|watch|busybox|source|\.|(ba|da|z|k)?sh)$/;
const KEYWORDS = /^(if|then|elif|else|while|until|do|!|\{)$/;

const programOf = (word: string) => word.slice(word.lastIndexOf('/') + 1);

function tokensOf(command: string): (string | null)[] {
  return parse(command, () => '$').map((token) =>
    typeof token === 'string' ? token : 'pattern' in token ? token.pattern : null,
  );
}

/** The arguments of a command that has no operator, substitution or redirection. */
export function wordsOf(command: string): string[] | undefined {
  const text = command.trim();
  if (text.length > MAX_PLAIN_CHARS || !PLAIN.test(text)) return undefined;
  const tokens = tokensOf(text);
  return tokens.includes(null) ? undefined : (tokens as string[]);
}

/** Whether the first word alone says which program will run. */
export function namesItsProgram([first = '']: string[]): boolean {
  return !ASSIGNMENT.test(first) && !/[*?[]/.test(first) && !RUNNERS.test(programOf(first));
}

/** For `allow`: exactly these words come first. */
export function startsWithWords(words: string[], leading: string[]): boolean {
  return leading.every((word, index) => words[index] === word);
}

/** For `deny` and `ask`, so it errs towards yes: any part of the command, by any path, with other arguments between. */
export function mayRun(command: string, [program = '', ...rest]: string[]): boolean {
  const parts: string[][] = [[]];
  try {
    for (const token of tokensOf(command.replaceAll('\\\n', '').replace(/[\n`]/g, ';'))) {
      if (token === null) parts.push([]);
      else parts.at(-1)?.push(token);
    }
  } catch {
    // What cannot be parsed is not plain either, and is asked about.
    return false;
  }
  return parts.some((part) => {
    const first = part.findIndex((word) => !ASSIGNMENT.test(word) && !KEYWORDS.test(word));
    const candidates = RUNNERS.test(programOf(part[first] ?? ''))
      ? part.slice(first)
      : part.slice(first, first + 1);
    const at = candidates.findIndex((word) => programOf(word) === programOf(program));
    if (first < 0 || at < 0) return false;
    let from = first + at;
    return rest.every((word) => (from = part.indexOf(word, from + 1)) >= 0);
  });
}
