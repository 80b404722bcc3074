// Which of a project's files are not its work: dependencies, caches, and what a .gitignore names.
import { SETUP_FOLDER } from './setup.js';

const GENERATED_FOLDERS = new Set([
  SETUP_FOLDER,
  'node_modules',
  '.pnpm-store',
  '.venv',
  '.tox',
  '.nox',
  '__pycache__',
  '.pytest_cache',
  '.mypy_cache',
  '.ruff_cache',
  '.hypothesis',
  '.nyc_output',
  '.gradle',
]);

/** A folder that holds one of these is a virtual environment or a cache, whatever it is called. */
export const GENERATED_MARKS = ['pyvenv.cfg', 'CACHEDIR.TAG'];

/** The same folders, as lines of a .gitignore. */
export const GENERATED_PATTERNS = [...GENERATED_FOLDERS, '*.egg-info'].map((name) => `${name}/`);

export function isGeneratedFolder(name: string): boolean {
  return GENERATED_FOLDERS.has(name) || name.endsWith('.egg-info');
}

const MAX_PATTERNS = 2000;
const MAX_PATTERN_CHARS = 256;
const ANY = Symbol('any run of items');

type Glob<Item> = (typeof ANY | ((item: Item) => boolean))[];

interface Pattern {
  isNegated: boolean;
  needsFolder: boolean;
  /** It has no slash, so only a path's last name counts. */
  isAnywhere: boolean;
  glob: Glob<string>;
}

/**
 * The patterns of one .gitignore. Anyone who can send a file can write them, so they are not made into regular
 * expressions, as libraries make them: a line of stars could then hold the event loop for hours.
 */
export class IgnoreFile {
  readonly #patterns: Pattern[];

  constructor(text: string) {
    const lines = text.replace(/^\uFEFF/, '').split(/\r?\n/);
    this.#patterns = lines
      .filter((line) => line.trim() && !line.startsWith('#') && line.length <= MAX_PATTERN_CHARS)
      .slice(0, MAX_PATTERNS)
      .map(readPattern);
  }

  /** Whether the last pattern that matches this path ignores it. Undefined if none matches. */
  verdictOn(names: string[], isFolder: boolean): boolean | undefined {
    const last = this.#patterns.findLast(
      ({ needsFolder, isAnywhere, glob }) =>
        (isFolder || !needsFolder) && matches(glob, isAnywhere ? names.slice(-1) : names),
    );
    return last && !last.isNegated;
  }
}

function readPattern(line: string): Pattern {
  const isNegated = line.startsWith('!');
  const text = line.slice(isNegated ? 1 : 0).replace(/(?<!\\) +$/, '');
  const path = text.replace(/\/$/, '');
  const names = path.replace(/^\//, '').split('/');
  const glob = names.flatMap((name, at): Glob<string> => {
    if (name === '**') return at === names.length - 1 ? [() => true, ANY] : [ANY];
    const characters = readName(name);
    return [(given) => matches(characters, [...given])];
  });
  return { isNegated, needsFolder: path !== text, isAnywhere: !path.includes('/'), glob };
}

function readName(name: string): Glob<string> {
  return (name.match(/\\.|\[[!^]?[^][^\]]*\]|[^]/gu) ?? []).map((token) => {
    if (token === '*') return ANY;
    if (token === '?') return () => true;
    if (token.startsWith('[') && token.length > 1) return readClass(token.slice(1, -1));
    const literal = token.replace(/^\\/, '');
    return (character) => character === literal;
  });
}

function readClass(body: string): (character: string) => boolean {
  const isNegated = /^[!^]./.test(body);
  const ranges = [...body.slice(isNegated ? 1 : 0).matchAll(/\\?(.)(?:-\\?(.))?/gu)];
  return (character) =>
    ranges.some(([, from = '', to = from]) => from <= character && character <= to) !== isNegated;
}

/** It only ever goes back to the latest wildcard, so the work is at most the product of the two lengths. */
function matches<Item>(glob: Glob<Item>, items: Item[]): boolean {
  let [inGlob, inItems] = [0, 0];
  let retry: { inGlob: number; inItems: number } | undefined;
  while (inItems < items.length) {
    const part = glob[inGlob];
    if (part === ANY) retry = { inGlob: ++inGlob, inItems };
    else if (part?.(items[inItems] as Item)) [inGlob, inItems] = [inGlob + 1, inItems + 1];
    else if (retry) [inGlob, inItems] = [retry.inGlob, ++retry.inItems];
    else return false;
  }
  return glob.slice(inGlob).every((part) => part === ANY);
}
