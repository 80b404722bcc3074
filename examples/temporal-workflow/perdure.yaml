# yaml-language-server: $schema=../../perdure.schema.json
apps:
  desk: { path: ./src/agents.ts }
