import { Chat, useChat } from '@ai-sdk/react';
import {
  DefaultChatTransport,
  type UIMessage,
  getToolName,
  isToolUIPart,
  lastAssistantMessageIsCompleteWithApprovalResponses as hasDecided,
  lastAssistantMessageIsCompleteWithToolCalls as hasAnswered,
} from 'ai';
import { createRoot } from 'react-dom/client';

async function signIn(): Promise<{ url: string; token: string; expires_at: string }> {
  return (await fetch('/token', { method: 'POST' })).json();
}

let session = await signIn();

async function headers() {
  if (Date.parse(session.expires_at) < Date.now() + 60_000) session = await signIn();
  return { authorization: `Bearer ${session.token}` };
}

const api = `${session.url}/v1/agents/support/ai-sdk`;

// Each user has chat ids of their own, so a fixed one gives each user one lasting chat.
const chat = new Chat({
  id: 'support',
  transport: new DefaultChatTransport({ api, headers }),
  sendAutomaticallyWhen: (state) => hasDecided(state) || hasAnswered(state),
});

async function loadHistory() {
  const reply = await fetch(`${api}/${chat.id}/messages`, { headers: await headers() });
  chat.messages = (await reply.json()).data;
}

/** `stop` alone only hangs up. An answer's id is that of its run. */
async function stop() {
  const answer = chat.lastMessage;
  await chat.stop();
  if (answer?.role === 'assistant')
    await fetch(`${session.url}/v1/runs/${answer.id}/cancel`, { method: 'POST', headers: await headers() });
}

function Part({ part, message }: { part: UIMessage['parts'][number]; message: UIMessage }) {
  if (part.type === 'text') {
    // If the model's reply was cut off and began again, its first text is taken back.
    const id = part.providerMetadata?.perdure?.id;
    const isRetracted = message.parts.some((each) => each.type === 'data-retracted' && each.id === id);
    return isRetracted ? null : <p>{part.text}</p>;
  }
  if (!isToolUIPart(part)) return null;

  const tool = getToolName(part);
  if (tool === 'ask_human' && part.state === 'input-available') {
    const answer = (form: FormData) =>
      void chat.addToolOutput({ tool, toolCallId: part.toolCallId, output: form.get('answer') });
    return (
      <form action={answer}>
        <label>
          {(part.input as { question: string }).question} <input name="answer" required />
        </label>
        <button>Answer</button>
      </form>
    );
  }
  return (
    <p>
      <code>
        {tool} {JSON.stringify(part.input)}
      </code>{' '}
      {part.state === 'approval-requested' &&
        [true, false].map((approved) => (
          <button
            key={String(approved)}
            onClick={() => chat.addToolApprovalResponse({ id: part.approval.id, approved })}
          >
            {approved ? 'Approve' : 'Deny'}
          </button>
        ))}
      {part.state === 'output-available' && String(part.output)}
      {part.state === 'output-denied' && 'Denied.'}
      {part.state === 'output-error' && part.errorText}
    </p>
  );
}

function Support() {
  const { messages, sendMessage, status, error } = useChat({ chat });
  const isBusy = status === 'submitted' || status === 'streaming';
  return (
    <>
      {messages.map((message) => (
        <article key={message.id} aria-label={message.role}>
          <b>{message.role === 'user' ? 'You' : 'Support'}</b>
          {message.parts.map((part, at) => (
            <Part key={at} part={part} message={message} />
          ))}
        </article>
      ))}
      {error && <p role="alert">{error.message}</p>}
      <form action={(form) => void sendMessage({ text: String(form.get('message')) })}>
        <input name="message" aria-label="Message" required />
        <button disabled={isBusy}>Send</button>
        <button type="button" disabled={!isBusy} onClick={stop}>
          Stop
        </button>
      </form>
    </>
  );
}

await loadHistory();
createRoot(document.getElementById('chat')!).render(<Support />);
if (chat.lastMessage?.role === 'user') {
  await chat.resumeStream();
  // The answer may have ended between those two requests.
  if (chat.lastMessage?.role === 'user') await loadHistory();
}
