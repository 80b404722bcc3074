import { readFileSync } from 'node:fs';
import { parse } from 'yaml';

export function blocksIn(page: string, language: string): string[] {
  const text = readFileSync(`docs/${page}.md`, 'utf8');
  return [...text.matchAll(/^```(\w+)\n(.*?)^```$/gms)]
    .filter((block) => block[1] === language)
    .map((block) => block[2]!);
}

/** Adds each whole example of these pages to a config. */
export function addExamples(config: any, ...pages: string[]): void {
  for (const example of pages.flatMap((page) => blocksIn(page, 'yaml')).map((block) => parse(block))) {
    if (Array.isArray(example)) continue;
    for (const [section, entries] of Object.entries<object>(example))
      config[section] = { ...config[section], ...entries };
  }
}
