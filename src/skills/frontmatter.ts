import { isScalar, parseDocument } from 'yaml';
import { type JsonObject, isJsonObject } from '../domain/json.js';
import { messageOf } from '../domain/text.js';

/** Why a folder is not a skill, in words for its author. */
export class SkillError extends Error {}

const FENCE = /^---[ \t]*$/;
const MAX_CHARS = 32_768;

/** Splits a SKILL.md. Every scalar is text, so `name: 2048` and `version: 1.10` stay as they were typed. */
export function readFrontmatter(text: string, warnings: string[]): { fields: JsonObject; body: string } {
  // `trimStart` takes a BOM too.
  const [first = '', ...lines] = text.trimStart().split(/\r\n?|\n/);
  if (!FENCE.test(first))
    throw new SkillError('SKILL.md must start with a line of "---", then `name:` and `description:`');
  const end = lines.findIndex((line) => FENCE.test(line));
  if (end < 0) throw new SkillError('the frontmatter must end with a line of "---"');
  // Text that was pasted from a web page has no-break spaces, which YAML does not take for spaces.
  const source = lines.slice(0, end).join('\n').replaceAll('\u00a0', ' ');
  if (source.length > MAX_CHARS)
    throw new SkillError(`the frontmatter may have at most ${MAX_CHARS} characters`);

  const document = parse(parse(source).errors.length > 0 ? quoteProse(source, warnings) : source);
  const description = document.get('description', true);
  if (isScalar(description) && description.type === 'PLAIN' && description.comment)
    warnings.push('description: YAML drops what follows " #"; put the value in quotes to keep it');
  let fields: unknown;
  try {
    if (document.errors[0]) throw document.errors[0];
    fields = document.toJS() ?? {};
  } catch (error) {
    throw new SkillError(`the frontmatter is not YAML: ${messageOf(error).replace(/:?\n.*/s, '')}`);
  }
  if (!isJsonObject(fields)) throw new SkillError('the frontmatter must be lines of `key: value`');
  const body = lines.slice(end + 1).join('\n');
  return { fields, body: body.trim() };
}

function parse(source: string) {
  // With the fence, an error's line is that of the file.
  return parseDocument(`---\n${source}`, { schema: 'failsafe', logLevel: 'error' });
}

/** People write `description: Use when: …`, and other agents take it. A value that is not YAML is read as text. */
function quoteProse(source: string, warnings: string[]): string {
  return source.replace(/^([\w-]+):[ \t]+(\S.*(?:\n[ \t].*)*)/gm, (entry, key: string, value: string) => {
    if (parse(entry).errors.length === 0) return entry;
    warnings.push(`${key}: this is not YAML, and was read as text; put it in quotes`);
    return `${key}: ${JSON.stringify(value.replace(/^[|>][+-]?\s*\n/, ''))}${value.replace(/[^\n]/g, '')}`;
  });
}
