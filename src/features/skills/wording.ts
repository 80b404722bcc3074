import type { AgentDefinition } from '../../domain/definition.js';
import type { StatedSkills } from '../../domain/stated.js';
import { sliceText } from '../../domain/text.js';
import { PLACES_INSIDE } from '../../platform/sandbox/isolation.js';
import type { Blobs } from '../../platform/store/blobs.js';
import type { DirEntry } from '../../platform/workspace/tree.js';
import type { Summary } from './search.js';
import { type Skill, filesOf, manifestAmong } from './skill.js';

const MAX_FILES_NAMED = 40;
const SUGGESTION_CHARS = 200;

export function listSkills(skills: Summary[]): string {
  return skills.map(({ name, description }) => `- ${name}: ${description}`).join('\n');
}

/** With `isUnlisted` the text does not depend on the skills, so the prompt stays cached as they change. */
export function describeOffer(skills: Summary[], isUnlisted: boolean): string | undefined {
  const opening = 'If one of these skills fits the task, load it first.';
  if (isUnlisted) return `${opening} There are too many to list: search with its \`query\`.`;
  return skills.length > 0 ? `${opening}\n${listSkills(skills)}` : undefined;
}

export function describeSuggestions(skills: Summary[]): string {
  const described = skills.map(({ name, description }) => {
    const { text, end } = sliceText(description, 0, SUGGESTION_CHARS);
    return `${name} (${text}${end < description.length ? '…' : ''})`;
  });
  return `Suggested skills: ${described.join('; ') || 'none'}`;
}

/** A skill's instructions, with the ways that this agent has to reach its files. */
export async function presentSkill(
  blobs: Blobs,
  { name, body, compatibility, entry }: Skill,
  { tools, environment }: Pick<AgentDefinition, 'tools' | 'environment'>,
): Promise<string> {
  const root = environment.mode === 'build-unsafe' ? '$SKILLS_DIR' : PLACES_INSIDE.skills;
  const files = await nameFiles(blobs, entry);
  const runsCode = tools.some(({ workspace }) => workspace === 'runs_code');
  const canLoad = tools.some((tool) => tool.name === 'load_skill');
  const notes = [
    compatibility && `It needs: ${compatibility}`,
    files && `Its files: ${files}`,
    files &&
      runsCode &&
      `Commands find them in ${root}/${name}/ (read-only). Paths in the skill start there.`,
    files && canLoad && 'To read one, call load_skill with `file`.',
  ].filter(Boolean);
  return [`<skill name="${name}">`, body, ...(notes.length > 0 ? ['', ...notes] : []), '</skill>'].join('\n');
}

/** What the operator's skills put into the instructions. Those that are `builtIn` are Perdure's own words. */
export async function stateSkills(
  blobs: Blobs,
  preloaded: Skill[],
  offered: Skill[] | null,
  builtIn: Skill[],
): Promise<StatedSkills | undefined> {
  if (preloaded.length === 0 && offered?.length === 0) return undefined;
  const statePreloaded = async (skill: Skill) => {
    const { name, body, compatibility, entry } = skill;
    if (builtIn.includes(skill)) return { name };
    const files = (await pathsOf(blobs, entry)).slice(0, MAX_FILES_NAMED);
    return {
      name,
      body,
      compatibility: compatibility || undefined,
      files: files.length > 0 ? files : undefined,
    };
  };
  const stateOffered = (skill: Skill) => ({
    name: skill.name,
    description: builtIn.includes(skill) ? undefined : skill.description,
  });
  return {
    preloaded: await Promise.all(preloaded.map(statePreloaded)),
    offered: offered?.map(stateOffered) ?? null,
  };
}

/** Names a skill's files. In a large folder, those nearest the top are chosen. */
async function nameFiles(blobs: Blobs, entry: DirEntry): Promise<string> {
  const paths = await pathsOf(blobs, entry);
  const more = paths.length - MAX_FILES_NAMED;
  return paths.slice(0, MAX_FILES_NAMED).join(', ') + (more > 0 ? `, and ${more} more` : '');
}

async function pathsOf(blobs: Blobs, entry: DirEntry): Promise<string[]> {
  return (await filesOf(blobs, entry))
    .filter(({ names }) => names.length > 1 || !manifestAmong(names))
    .sort((a, b) => a.names.length - b.names.length)
    .map(({ names }) => names.join('/'));
}
