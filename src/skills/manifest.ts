import { isUtf8 } from 'node:buffer';
import { z } from 'zod';
import { isJsonObject } from '../domain/json.js';
import { check, describeFields } from '../domain/refusal.js';
import { Name } from '../domain/scalars.js';
import { sliceText } from '../domain/text.js';
import { SkillError, readFrontmatter } from './frontmatter.js';

const MAX_MANIFEST_BYTES = 256 * 1024;
const MAX_DESCRIPTION_CHARS = 1024;
/** What the Agent Skills specification asks of a name. */
const PROPER_NAME = /^[\p{Ll}\p{Lo}\p{N}]+(-[\p{Ll}\p{Lo}\p{N}]+)*$/u;
/** What will do as a folder's name and as a word in a command. */
const USABLE_NAME = /^[\p{L}\p{N}][\p{L}\p{M}\p{N}_.-]{0,63}$/u;
const NAME_RULE = 'use at most 64 lower-case letters, digits and single hyphens';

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
  /** As its author names them, without what they put in brackets. */
  allowedTools: string[];
  memory: string | undefined;
  /** Its author does not want a model to choose it. */
  isPreloadOnly: boolean;
  warnings: string[];
}

export function requireManifestSize(bytes: number): void {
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
  const [own, outer] = [declared?.normalize(), folder?.normalize()];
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
