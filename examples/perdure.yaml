# yaml-language-server: $schema=../perdure.schema.json
# Needs OPENAI_API_KEY and BILLING_TOKEN, and an endpoint of your own at the tool's URL.
models:
  small: { provider: openai, id: gpt-6-luna }

secrets:
  billing_token: { env: BILLING_TOKEN }

tools:
  send_invoice:
    type: http
    url: http://127.0.0.1:9001/invoice
    headers: { Authorization: 'Bearer ${secret:billing_token}' }
    description: Send an invoice to the customer
    parameters: { type: object, properties: { amount: { type: number } }, required: [amount] }
    bind: { customer: '${context.customer_id}' }
    effect: external
  word_count: { type: module, path: ./word-count.ts }

agents:
  clerk:
    model: small
    instructions: |
      You keep the books.
      Ask when an amount is unclear.
    tools: [send_invoice, word_count, ask_human]
    budget: { max_usd: 1 }
