import { isUtf8 } from 'node:buffer';
import { LRUCache } from 'lru-cache';
import { isScalar, parseDocument } from 'yaml';
import { z } from 'zod';
import { type JsonObject, isJsonObject } from '../../domain/json.js';
import { check, describeFields } from '../../domain/refusal.js';
import { Name } from '../../domain/scalars.js';
import { messageOf, sliceText } from '../../domain/text.js';
import type { Blobs } from '../../platform/store/blobs.js';
import { WorkspaceError } from '../../platform/workspace/paths.js';
import { type Placed, Snapshot } from '../../platform/workspace/snapshot.js';
import {
  DEFAULT_DIR_MODE,
  type DirEntry,
  readListing,
  totalsOf,
  writeListing,
} from '../../platform/workspace/tree.js';

const MAX_MANIFEST_BYTES = 256 * 1024;
const MAX_DESCRIPTION_CHARS = 1024;
/** What the Agent Skills specification asks of a name. */
const PROPER_NAME = /^[\p{Ll}\p{Lo}\p{N}]+(-[\p{Ll}\p{Lo}\p{N}]+)*$/u;
/** What will do as a folder's name and as a word in a command. */
const USABLE_NAME = /^[\p{L}\p{N}][\p{L}\p{M}\p{N}_.-]{0,63}$/u;
const NAME_RULE = 'use at most 64 lower-case letters, digits and single hyphens';

export interface Skill extends Manifest {
  /** Its folder, among the blobs. The hash is its version. */
  entry: DirEntry;
}

// Skills are cached by the hash of their content, so an entry is never stale.
const skills = new LRUCache<string, Skill>({
  maxSize: 32_000_000,
  sizeCalculation: ({ body }) => body.length + 2000,
});

export function manifestAmong(names: string[]): string | undefined {
  return names.includes('SKILL.md') ? 'SKILL.md' : names.find((name) => name.toLowerCase() === 'skill.md');
}

/** The skill in a stored folder of the name `folder`. Throws a `SkillError`. */
export async function readSkill(blobs: Blobs, hash: string, folder: string | undefined): Promise<Skill> {
  const key = `${hash}/${folder ?? ''}`;
  const cached = skills.get(key);
  if (cached) return cached;
  const listing = await readListing(blobs, hash);
  const name = manifestAmong([...listing.keys()]);
  if (!name) throw new SkillError('the folder has no SKILL.md');
  const file = await new Snapshot(blobs, hash).file(name).catch((cause: unknown) => {
    if (!(cause instanceof WorkspaceError)) throw cause;
    throw new SkillError(`${name} must be a file, or a link to one within its own folder`, { cause });
  });
  requireManifestSize(file.entry.size);
  const skill: Skill = {
    ...parseManifest(await blobs.read(file.entry.hash), folder),
    entry: { kind: 'dir', mode: DEFAULT_DIR_MODE, hash, ...totalsOf(listing.values()) },
  };
  skills.set(key, skill);
  return skill;
}

export async function filesOf(blobs: Blobs, entry: DirEntry): Promise<Placed[]> {
  const files: Placed[] = [];
  for await (const placed of new Snapshot(blobs, entry.hash).walk({ names: [], entry }))
    if (placed.entry.kind !== 'dir') files.push(placed);
  return files;
}

/** Stores the skills as one tree, from which every file that a run can need is reached. */
export async function writeSkillTree(blobs: Blobs, chosen: Skill[]): Promise<string> {
  const entries = chosen.map(({ name, entry }): [string, DirEntry] => [name, entry]);
  return (await blobs.write((batch) => writeListing(batch, entries, DEFAULT_DIR_MODE))).hash;
}

/** The version of each skill in such a tree, in the order of their names. */
export async function versionsIn(blobs: Blobs, tree: string): Promise<Map<string, string>> {
  const listing = [...(await readListing(blobs, tree))];
  return new Map(listing.flatMap(([name, entry]) => (entry.kind === 'dir' ? [[name, entry.hash]] : [])));
}

const Line = z.string().transform((text) => text.replace(/[\s\p{Cc}]+/gu, ' ').trim());

/** Other agents add keys of their own, so unknown ones pass. */
const Fields = z.object({
  name: Line.optional(),
  description: Line.pipe(z.string().min(1, 'say what the skill does, and when to use it')),
  compatibility: Line.optional().catch(undefined),
  'allowed-tools': z.unknown().optional(),
  'disable-model-invocation': z.string().optional().catch(undefined),
  metadata: z.unknown().optional(),
});

/** What a SKILL.md says. */
export interface Manifest {
  name: string;
  description: string;
  compatibility: string | undefined;
  body: string;
  /** The tools as the skill's author names them, without the parts in brackets. */
  allowedTools: string[];
  memory: string | undefined;
  /** Its author does not want a model to choose it. */
  isPreloadOnly: boolean;
  warnings: string[];
}

function requireManifestSize(bytes: number): void {
  if (bytes > MAX_MANIFEST_BYTES)
    throw new SkillError('SKILL.md may have at most 256 KiB; move the details into references/');
}

/** Lenient, since published skills are: what can be understood loads, with a warning. Throws a `SkillError`. */
export function parseManifest(bytes: Buffer, folder: string | undefined): Manifest {
  requireManifestSize(bytes.length);
  if (!isUtf8(bytes) || bytes.includes(0))
    throw new SkillError('SKILL.md is not UTF-8 text; save it as that');
  const warnings: string[] = [];
  const { fields, body } = readFrontmatter(bytes.toString(), warnings);
  const checked = check(Fields, fields);
  if (!checked.ok) throw new SkillError(describeFields(checked.errors).join('; '));
  const { name, description, compatibility, metadata, 'allowed-tools': tools } = checked.value;
  if (description.length > MAX_DESCRIPTION_CHARS)
    warnings.push(`description: only its first ${MAX_DESCRIPTION_CHARS} characters are used`);
  return {
    name: chooseName(name, folder, warnings),
    description: sliceText(description, 0, MAX_DESCRIPTION_CHARS).text,
    compatibility,
    body,
    allowedTools: toolNamesOf(tools, warnings),
    memory: noteSpaceOf(metadata, warnings),
    isPreloadOnly: checked.value['disable-model-invocation']?.toLowerCase() === 'true',
    warnings,
  };
}

function chooseName(declared: string | undefined, folder: string | undefined, warnings: string[]): string {
  // macOS keeps a folder's accents apart from their letters.
  const own = declared?.normalize();
  const outer = folder?.normalize();
  const name = [own, outer].find((each) => each && USABLE_NAME.test(each));
  if (!name) throw new SkillError(`name: ${own ? '' : 'required; '}${NAME_RULE}`);
  if (name !== own) warnings.push(`name: ${own ? NAME_RULE : 'missing'}; the folder’s name is used`);
  else if (!PROPER_NAME.test(name)) warnings.push(`name: ${NAME_RULE}`);
  else if (outer && outer !== name) warnings.push(`name: it should be the same as its folder’s, "${outer}"`);
  return name;
}

function toolNamesOf(listed: unknown, warnings: string[]): string[] {
  const items = [listed ?? []].flat();
  const texts = items.filter((item) => typeof item === 'string');
  if (texts.length < items.length) warnings.push('allowed-tools: what is not the name of a tool is ignored');
  return texts.flatMap((text) => text.replace(/\([^()]*\)/g, ' ').match(/[^\s,]+/g) ?? []);
}

function noteSpaceOf(metadata: unknown, warnings: string[]): string | undefined {
  const checked = check(Name.optional(), isJsonObject(metadata) ? metadata.memory : undefined);
  if (checked.ok) return checked.value;
  warnings.push(`metadata.memory is ignored: ${describeFields(checked.errors).join('; ')}`);
  return undefined;
}

/** Why a folder is not a skill, in words for its author. */
export class SkillError extends Error {}

const FENCE = /^---[ \t]*$/;
const MAX_FRONTMATTER_CHARS = 32_768;

/** Splits a SKILL.md. Every scalar is text, so `name: 2048` and `version: 1.10` stay as they were typed. */
function readFrontmatter(text: string, warnings: string[]): { fields: JsonObject; body: string } {
  // `trimStart` takes a BOM too.
  const [first = '', ...lines] = text.trimStart().split(/\r\n?|\n/);
  if (!FENCE.test(first))
    throw new SkillError('SKILL.md must start with a line of "---", then `name:` and `description:`');
  const end = lines.findIndex((line) => FENCE.test(line));
  if (end < 0) throw new SkillError('the frontmatter must end with a line of "---"');
  // Text that was pasted from a web page has no-break spaces, which YAML does not take for spaces.
  const source = lines.slice(0, end).join('\n').replaceAll('\u00a0', ' ');
  if (source.length > MAX_FRONTMATTER_CHARS)
    throw new SkillError(`the frontmatter may have at most ${MAX_FRONTMATTER_CHARS} characters`);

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
  // The opening fence is put back, so that line numbers in errors match the file.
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
