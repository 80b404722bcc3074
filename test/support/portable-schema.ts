// What providers refuse in a tool's schema, from their documents and their users' reports.

const GEMINI = 'Gemini answers 400 to a keyword outside its subset of OpenAPI';
const LENGTHS =
  'xAI refuses bounds on lengths, and llama.cpp cannot build a grammar for one of 2,000 or more';

const REFUSED: Record<string, string> = {
  pattern:
    'xAI refuses patterns; llama.cpp, one with no anchors or with \\d, \\w, \\S or \\0; OpenAI, one with \\p',
  format: 'xAI refuses formats, and Gemini most of them',
  minLength: LENGTHS,
  maxLength: LENGTHS,
  minItems: LENGTHS,
  maxItems: LENGTHS,
  anyOf: 'xAI has refused unions, and Anthropic and OpenAI refuse one at the top',
};
const TAKEN = [
  'type',
  'description',
  'default',
  'enum',
  'properties',
  'required',
  'additionalProperties',
  'items',
  'minimum',
  'maximum',
];
const TAKEN_AT_THE_TOP = ['type', 'properties', 'required'];
const TYPES = ['object', 'array', 'string', 'integer', 'number', 'boolean'];
const MAX_BOUND = 2 ** 31 - 1;

/** Throws, naming each place and the provider that refuses it, unless every provider takes this tool's schema. */
export function assertPortableSchema(schema: unknown): void {
  const top = Object(schema);
  const faults = [
    ...(top.type === 'object' && top.properties ? [] : ['#: it must be an object with properties']),
    ...Object.keys(top)
      .filter((keyword) => TAKEN.includes(keyword) && !TAKEN_AT_THE_TOP.includes(keyword))
      .map((keyword) => `#/${keyword}: Amazon Nova takes only type, properties and required at the top`),
    ...faultsOf(schema, '#'),
  ];
  if (faults.length > 0) throw new Error(`Not every provider takes this schema:\n${faults.join('\n')}`);
}

function* faultsOf(node: any, path: string): Generator<string> {
  if (typeof node !== 'object' || node === null)
    return yield `${path}: xAI refuses true or false as a schema`;
  for (const keyword of Object.keys(node))
    if (!TAKEN.includes(keyword)) yield `${path}/${keyword}: ${REFUSED[keyword] ?? GEMINI}`;

  if (!TYPES.includes(node.type)) yield `${path}/type: Gemini needs exactly one type`;
  if (node.type === 'array' && !node.items) yield `${path}: OpenAI and Gemini refuse a list with no items`;
  if (node.enum && (node.enum.length === 0 || node.enum.some((value: unknown) => typeof value !== 'string')))
    yield `${path}/enum: Gemini takes only a list of texts`;
  if (node.required?.some((name: string) => !node.properties?.[name]))
    yield `${path}/required: Groq and Gemini refuse a name that is not among the properties`;
  if (node.additionalProperties === false) yield `${path}/additionalProperties: xAI refuses false`;
  for (const bound of ['minimum', 'maximum'])
    if (Math.abs(node[bound]) > MAX_BOUND)
      yield `${path}/${bound}: older builds of llama.cpp keep a bound in 32 bits`;

  for (const [name, inner] of Object.entries(node.properties ?? {}))
    yield* faultsOf(inner, `${path}/properties/${name}`);
  if (node.items) yield* faultsOf(node.items, `${path}/items`);
  if (typeof node.additionalProperties === 'object')
    yield* faultsOf(node.additionalProperties, `${path}/additionalProperties`);
}
