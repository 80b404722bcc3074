// docs/reference/config.md, from the config's JSON Schema.
import { GROUPS, GUIDES_OF_PARTS } from './config-sections.mjs';
import {
  anchorOf,
  block,
  code,
  describeKey,
  formsOf,
  linkTo,
  paragraphs,
  sentence,
  table,
} from './markdown.mjs';

const INTRO = `# Config reference

This page lists every key of \`perdure.yaml\`, with its type, default and meaning. To learn how the file works, and to have your editor complete it, read [the guide](../guides/config.md) first.

\`\`\`yaml
agents:
  default:
    model: openai/gpt-6-luna
    tools: [web_fetch, ask_human]
    budget: { max_usd: 1 }
\`\`\`

Every section is optional. In a heading, \`NAME\` stands for a name that you choose, and \`[]\` for an item of a list. A duration needs a unit: \`500ms\`, \`30s\`, \`15m\`, \`24h\` or \`7d\`. A key with no default is unset or empty. The [glossary](../concepts/glossary.md) explains Perdure's own words.`;

export function configPage(schema) {
  const sections = schema.properties;
  const placed = Object.values(GROUPS).flatMap(Object.keys);
  const missing = Object.keys(sections).filter((name) => name !== 'mcpServers' && !placed.includes(name));
  if (missing.length > 0)
    throw new Error(`Add ${missing.join(' and ')} to scripts/docs/config-sections.mjs.`);

  const groups = Object.entries(GROUPS);
  const index = groups.map(
    ([title, group]) => `- **${title}:** ${Object.keys(group).map(code).map(linkTo).join(', ')}`,
  );
  const shown = new Map();
  return paragraphs(
    INTRO,
    index.join('\n'),
    groups.map(([title, group]) => [
      `## ${title}`,
      Object.entries(group).map(([name, about]) => section(name, sections[name], about, shown)),
    ]),
  );
}

const see = (guides) => (guides ? ` See ${guides.join(', ')}.` : '');

function section(name, schema, { guides, note, example }, shown) {
  const objects = objectsIn(schema, name);
  return [
    `### ${code(name)}`,
    sentence(schema.description) + see(guides),
    block('yaml', example),
    note,
    objects.length === 0 && `Type: ${describeKey(schema).type}.`,
    objects.map((object) => keysOf(object, shown, { hasHeading: objects.length > 1 })),
  ];
}

/** The objects with keys of their own that a value may be or hold. Each is named by its path. */
function objectsIn(schema, path) {
  const forms = formsOf(schema);
  const kinds = forms.filter(({ properties }) => properties).length;
  return forms.flatMap((form) => {
    if (form.properties)
      return { path, schema: form, heading: code(path) + (kinds > 1 ? ` ${kindOf(form)}` : '') };
    if (form.items) return objectsIn(form.items, `${path}[]`);
    return form.additionalProperties ? objectsIn(form.additionalProperties, `${path}.NAME`) : [];
  });
}

function kindOf({ title, properties }) {
  const [key, tag] = Object.entries(properties).find(([, value]) => 'const' in value) ?? [];
  return title ? `that ${title}` : `with ${code(`${key}: ${tag.const}`)}`;
}

/** The table of an object's keys, and then those of the objects within it. `shown` has the tables so far. */
function keysOf({ path, schema, heading, about }, shown, { hasHeading }) {
  const isRequired = (key) => schema.required?.includes(key) ?? false;
  const rankOf = ([key, value]) => isRequired(key) + ('const' in value);
  const keys = Object.entries(schema.properties)
    .filter(([, value]) => !value.deprecated)
    .sort((a, b) => rankOf(b) - rankOf(a));
  const inner = [];
  const rows = keys.map(([key, value]) => {
    const { type, initial, meaning } = describeKey(value, isRequired(key));
    const headings = objectsIn(value, `${path}.${key}`).map((object) => {
      const same = JSON.stringify(object.schema.properties);
      if (!shown.has(same)) {
        shown.set(same, object.heading);
        inner.push({ ...object, about: sentence(value.description.split('. ')[0]) });
      }
      return shown.get(same);
    });
    return [
      headings.length > 0 ? `[${code(key)}](#${anchorOf(headings[0])})` : code(key),
      type,
      initial,
      meaning,
    ];
  });
  return [
    hasHeading && `#### ${heading}`,
    about && about + see(GUIDES_OF_PARTS[path]),
    table(['Key', 'Type', 'Default', 'Meaning'], rows),
    inner.map((object) => keysOf(object, shown, { hasHeading: true })),
  ];
}
