// What both Messages and Converse refuse.
import assert from 'node:assert/strict';

export function assertNotBlank(text: string): void {
  assert.match(text, /[^\s\u0085]/, 'text must not be blank');
}

export function assertWellFormed(body: unknown): void {
  JSON.stringify(body, (key, value) => {
    assert(key.isWellFormed() && (typeof value !== 'string' || value.isWellFormed()), 'lone surrogate');
    return value;
  });
}

/** The rules that both APIs have for turns, over each one's own blocks. */
export function assertValidTurns(
  messages: { role: string; content: any[] }[],
  read: {
    callId(block: any): string | undefined;
    resultId(block: any): string | undefined;
    isThinking(block: any): boolean;
  },
  { hasTools, thinksOnBudget }: { hasTools: boolean; thinksOnBudget: boolean },
): void {
  assert(messages.length > 0, 'at least one message is required');
  const seen = new Set<string>();
  let open: string[] = [];
  let asked = 0;
  for (const [index, { role, content }] of messages.entries()) {
    assert.equal(role, index % 2 ? 'assistant' : 'user', 'roles must alternate');
    assert(content.length > 0, 'content must not be empty');
    const answered = content.flatMap((block) => read.resultId(block) ?? []);
    assert.deepEqual(answered, open, 'each call needs its result in the next message');
    assert.deepEqual(content.slice(0, open.length).map(read.resultId), open, 'results must come first');
    if (role === 'user' && answered.length === 0) asked = index;
    open = content.flatMap((block) => read.callId(block) ?? []);
    for (const id of open) {
      assert(hasTools, 'tools must be defined');
      assert.match(id, /^[\w-]{1,64}$/);
      assert(!seen.has(id), 'ids must be unique');
      seen.add(id);
    }
    assert(!read.isThinking(content.at(-1)), 'the final block cannot be thinking');
  }
  assert.deepEqual(open, [], 'each call needs its result');
  const opening = messages[asked + 1];
  assert(
    !thinksOnBudget || !opening || read.isThinking(opening.content[0]),
    'the turn must start with thinking',
  );
}

export function assertValidThinking(
  modelId: string,
  { thinking, output_config }: any,
  maxTokens: number,
): void {
  if (thinking?.type === 'enabled') {
    assert.doesNotMatch(modelId, /claude-[a-z]+-(4-[78]|5)/, 'thinking.type.enabled is not supported');
    assert(
      thinking.budget_tokens >= 1024 && thinking.budget_tokens < maxTokens,
      'budget_tokens is out of range',
    );
  }
  if (thinking?.type === 'adaptive')
    assert.match(modelId, /claude-[a-z]+-(4-[678]|5)/, 'adaptive is not supported');
  if (thinking?.type === 'disabled')
    assert.doesNotMatch(modelId, /fable|mythos|(opus|sonnet)-5-5/, 'disabled is not supported');
  assert(
    [undefined, 'low', 'medium', 'high', 'xhigh', 'max'].includes(output_config?.effort),
    'unknown effort',
  );
}
