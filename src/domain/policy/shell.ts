import { parse } from 'shell-quote';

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

/** Whether a command starts with exactly these words, as an `allow` rule requires. */
export function startsWithWords(words: string[], leading: string[]): boolean {
  return leading.every((word, index) => words[index] === word);
}

/** Returns the words from the program on, skipping any assignments and keywords. */
function fromProgram(words: string[]): string[] {
  const first = words.findIndex((word) => !ASSIGNMENT.test(word) && !KEYWORDS.test(word));
  return first < 0 ? [] : words.slice(first);
}

const isRunner = (words: string[]) => RUNNERS.test(programOf(fromProgram(words)[0] ?? ''));

/** Whether any part of the command may run these words, by any path and with other arguments between. It errs towards yes. */
export function mayRun(command: string, [program = '', ...rest]: string[]): boolean {
  return commandsOf(command, isRunner)
    .map(fromProgram)
    .some((words) => {
      const candidates = isRunner(words) ? words : words.slice(0, 1);
      let at = candidates.findIndex((word) => programOf(word) === programOf(program));
      return at >= 0 && rest.every((word) => (at = words.indexOf(word, at + 1)) >= 0);
    });
}

/** A command that is being read. A substitution or a subshell starts another within it. */
interface Reading {
  words: string[];
  word?: string;
  /** The operator whose target the next word is. */
  redirection?: string;
  isInQuotes: boolean;
  closer?: string;
}

const BARE =
  /\\[^]|\$'(?:[^'\\]|\\[^]){0,4096}'|'[^']*'|[$<>]?\(|\d{0,4}(?:<<[<-]?|&?>[>&|]?|<[&>]?)|[\w./=-]+|[^]/y;
const IN_QUOTES = /\\[^]|\$\(|[^\\$`"]+|[^]/y;
const MAX_DOCUMENT_DEPTH = 3;

/**
 * The words of each simple command in a script, substitutions included, without redirections and comments.
 * It takes any text, in linear time. `runsInput` says whether a command would run a here-document as a script.
 */
function commandsOf(script: string, runsInput: (words: string[]) => boolean): string[][] {
  const commands: string[][] = [];

  function read(text: string, depth: number, isDocument: boolean): void {
    const outer: Reading[] = [];
    let now: Reading = { words: [], isInQuotes: isDocument };
    let delimiters: { word: string; isLiteral: boolean }[] = [];
    let [at, wordAt, lineStart, takesDocuments] = [0, 0, commands.length, depth < MAX_DOCUMENT_DEPTH];

    const add = (piece: string) => (now.word = (now.word ?? '') + piece);
    const endWord = () => {
      const { word, redirection } = now;
      if (word === undefined) return;
      if (!redirection) now.words.push(word);
      else if (/^\d*<<-?$/.test(redirection))
        delimiters.push({ word, isLiteral: /['"\\]/.test(text.slice(wordAt, Math.min(at, wordAt + 256))) });
      now.word = now.redirection = undefined;
    };
    const endCommand = () => {
      endWord();
      if (now.words.length > 0) commands.push(now.words);
      [now.words, now.redirection] = [[], undefined];
    };
    const endLine = () => {
      endCommand();
      const isScript = commands.slice(lineStart).some(runsInput);
      for (const { word, isLiteral } of delimiters) {
        const [end, next] = (takesDocuments && findLine(text, at, word)) || [];
        // With no such line it may have been a shift, as in $((1 << 2)), so the rest is read as commands.
        if (next === undefined) takesDocuments = false;
        else if (isScript || !isLiteral) read(text.slice(at, end), depth + 1, !isScript);
        at = next ?? at;
      }
      [delimiters, lineStart] = [[], commands.length];
    };

    while (at < text.length) {
      const pattern = now.isInQuotes ? IN_QUOTES : BARE;
      pattern.lastIndex = at;
      const token = pattern.exec(text)?.[0] ?? ' ';
      if (now.word === undefined) wordAt = at;
      at += token.length;

      if (token === '\\\n') continue;
      if (token.startsWith('\\')) add(token.slice(1));
      else if (token === now.closer && !now.isInQuotes) {
        endCommand();
        now = outer.pop() ?? now;
      } else if (token === '`' || token === '$(' || (!now.isInQuotes && token.endsWith('('))) {
        if (token === '(') endCommand();
        else add('$');
        outer.push(now);
        now = { words: [], isInQuotes: false, closer: token === '`' ? '`' : ')' };
      } else if (token === '"' && !(isDocument && outer.length === 0)) {
        add('');
        now.isInQuotes = !now.isInQuotes;
      } else if (now.isInQuotes) add(token);
      else if (/^\$?'./s.test(token)) add(token.slice(token.indexOf("'") + 1, -1));
      else if (token === '#' && now.word === undefined) at = lineEnd(text, at);
      else if (token === '\n') endLine();
      else if (/^[;&|)]$/.test(token)) endCommand();
      else if (/^[ \t]$/.test(token)) endWord();
      else if (/[<>]/.test(token)) {
        endWord();
        now.redirection = token;
      } else add(token);
    }
    // A document's own text is no command.
    for (now of [...outer, now].slice(isDocument ? 1 : 0)) endCommand();
  }

  read(script, 0, false);
  return commands;
}

function lineEnd(text: string, from: number): number {
  const end = text.indexOf('\n', from);
  return end < 0 ? text.length : end;
}

/** Where the first line that is `word` starts, and where the one after it does. */
function findLine(text: string, from: number, word: string): [number, number] | undefined {
  for (let [start, end] = [from, 0]; start < text.length; start = end + 1) {
    end = lineEnd(text, start);
    if (text.slice(start, end).replace(/^\t+/, '') === word) return [start, end + 1];
  }
  return undefined;
}
