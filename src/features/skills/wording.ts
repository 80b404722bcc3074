import type { AgentDefinition } from '../../domain/definition.js';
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
  const opening =
    'Skills are instructions for kinds of task. If one fits yours, call load_skill before you start.';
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

/** Names a skill's files. In a large folder, those nearest the top are chosen. */
async function nameFiles(blobs: Blobs, entry: DirEntry): Promise<string> {
  const paths = (await filesOf(blobs, entry))
    .filter(({ names }) => names.length > 1 || !manifestAmong(names))
    .sort((a, b) => a.names.length - b.names.length)
    .map(({ names }) => names.join('/'));
  const more = paths.length - MAX_FILES_NAMED;
  return paths.slice(0, MAX_FILES_NAMED).join(', ') + (more > 0 ? `, and ${more} more` : '');
}
