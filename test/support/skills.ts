/** The text of a SKILL.md. `more` is further lines of frontmatter. */
export function skillText(name: string, description: string, body = '', more = ''): string {
  return `---\nname: ${name}\ndescription: ${description}\n${more}\n---\n${body}\n`;
}
