import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from '@jest/globals';

const files = execFileSync('git', ['ls-files', '--cached', '--others', '--exclude-standard'], {
  encoding: 'utf8',
})
  .split('\n')
  .filter((file) => file && !file.startsWith('test/') && existsSync(file));

const proseOf = (page: string) => readFileSync(page, 'utf8').replace(/^ *```.*?^ *```$/gms, '');

/** As GitHub makes them. */
function anchorsOf(page: string): string[] {
  const slugs = [...proseOf(page).matchAll(/^#+ (.*)$/gm)].map(([, title]) =>
    title!
      .replace(/\]\(.*?\)/g, '')
      .toLowerCase()
      .replace(/[^\p{L}\p{N} _-]/gu, '')
      .replaceAll(' ', '-'),
  );
  return slugs.map((slug, at) => {
    const earlier = slugs.slice(0, at).filter((each) => each === slug).length;
    return earlier > 0 ? `${slug}-${earlier}` : slug;
  });
}

function linksIn(page: string): { link: string; file: string; anchor?: string }[] {
  const prose = proseOf(page).replace(/`[^`\n]*`/g, 'code');
  return [...prose.matchAll(/\]\((?!\w+:)([^)\s]+)\)/g)].map(([, link]) => {
    const [path, anchor] = link!.split('#');
    return { link: `${page}: ${link}`, file: path ? join(dirname(page), path) : page, anchor };
  });
}

test('every link between pages leads to a file, and to a heading in it', () => {
  const links = files.filter((file) => file.endsWith('.md')).flatMap(linksIn);
  const broken = links.filter(
    ({ file, anchor }) => !existsSync(file) || (anchor !== undefined && !anchorsOf(file).includes(anchor)),
  );
  expect(links.length).toBeGreaterThan(100);
  expect(broken.map(({ link }) => link)).toEqual([]);
});

test('the manual’s index lists every page', () => {
  const listed = linksIn('docs/README.md').map(({ file }) => file);
  const pages = files.filter((file) => /^docs\/.*\.md$/.test(file) && file !== 'docs/README.md');
  expect(pages.length).toBeGreaterThan(40);
  expect(pages.filter((page) => !listed.includes(page))).toEqual([]);
});

test('every page that a message, a comment or a skill names is there', () => {
  const named = files
    .filter((file) => /^(src|scripts|bench|skills\/perdure-manual)\/.*\.(ts|mjs|md)$/.test(file))
    .flatMap((file) => readFileSync(file, 'utf8').match(/\bdocs\/[\w/-]+\.md/g) ?? []);
  expect(named.length).toBeGreaterThan(3);
  expect(named.filter((page) => !existsSync(page))).toEqual([]);
});
