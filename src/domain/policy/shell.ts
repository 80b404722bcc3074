import { parse } from 'shell-quote';
import { commandsOf } from './shell-commands.js';

/** Words that hold nothing which a shell acts on but globs. A parser alone would take a line end for a space. */
const PLAIN = /^(?:[^\p{Cc};&|<>()$`\\{}#!'"]|\t|'[^']*'|"[^"$`\\]*")*$/u;
const MAX_PLAIN_CHARS = 20_000;
const ASSIGNMENT = /^\w+=/;
/** Programs whose arguments are another command. */
const RUNNERS =
  /^(sudo|doas|env|command|builtin|exec|eval|coproc|function|nohup|setsid|time|timeout|nice|ionice|stdbuf|xargs|find|watch|busybox|source|\.|(ba|da|z|k)?sh)$/;
const KEYWORDS = /^(if|then|elif|else|while|until|do|!|\{)$/;

const programOf = (word: string) => word.slice(word.lastIndexOf('/') + 1);

/** The arguments of a command that has no operator, substitution or redirection. */
export function wordsOf(command: string): string[] | undefined {
  const text = command.trim();
  if (text.length > MAX_PLAIN_CHARS || !PLAIN.test(text)) return undefined;
  const words = parse(text).map((token) =>
    typeof token === 'string' ? token : 'pattern' in token ? token.pattern : undefined,
  );
  return words.every((word) => word !== undefined) ? words : undefined;
}

/** Whether the first word alone says which program will run. */
export function namesItsProgram([first = '']: string[]): boolean {
  return !ASSIGNMENT.test(first) && !/[*?[]/.test(first) && !RUNNERS.test(programOf(first));
}

/** For `allow`: exactly these words come first. */
export function startsWithWords(words: string[], leading: string[]): boolean {
  return leading.every((word, index) => words[index] === word);
}

/** From the program on, past any assignments and keywords. */
function fromProgram(words: string[]): string[] {
  const first = words.findIndex((word) => !ASSIGNMENT.test(word) && !KEYWORDS.test(word));
  return first < 0 ? [] : words.slice(first);
}

const isRunner = (words: string[]) => RUNNERS.test(programOf(fromProgram(words)[0] ?? ''));

/** For `deny` and `ask`, so it errs towards yes: any part of the command, by any path, with other arguments between. */
export function mayRun(command: string, [program = '', ...rest]: string[]): boolean {
  return commandsOf(command, isRunner)
    .map(fromProgram)
    .some((words) => {
      const candidates = isRunner(words) ? words : words.slice(0, 1);
      let at = candidates.findIndex((word) => programOf(word) === programOf(program));
      return at >= 0 && rest.every((word) => (at = words.indexOf(word, at + 1)) >= 0);
    });
}
