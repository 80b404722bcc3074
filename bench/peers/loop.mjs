/** The loop of the peers that keep the transcript in a variable. */
export async function loop(first, { callModel, callTool }) {
  for (const transcript = [first]; ;) {
    const reply = await callModel(transcript);
    if (!reply.tool_calls) return reply.content;
    transcript.push(reply, ...(await Promise.all(reply.tool_calls.map((call) => callTool(call)))));
  }
}
