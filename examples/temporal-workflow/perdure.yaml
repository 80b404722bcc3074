apps:
  desk: { path: ./src/agents.ts }
