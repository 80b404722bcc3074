# yaml-language-server: $schema=../../perdure.schema.json
cors:
  origins: [http://localhost:3000]

tools:
  refund: { type: module, path: ./refund.mjs }

agents:
  support:
    model: openai/gpt-6.1-terra
    instructions: Help the customer with their orders. Refund an order if they ask you to.
    tools: [refund, ask_human]
    budget: { max_usd: 0.25 }
