// Drives the real AG-UI client. Each line in is one run; each event goes out as a line, and then how the run left things.
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";

const agents = new Map();
const print = (value) => process.stdout.write(`${JSON.stringify(value)}\n`);

for await (const line of createInterface({ input: process.stdin })) {
  const { page, url, threadId, user, messages, add, dropAt, ...parameters } = JSON.parse(line);
  if (!agents.has(page)) agents.set(page, new HttpAgent({ url, threadId, headers: { "x-user": user } }));
  const agent = agents.get(page);
  if (messages) agent.setMessages(messages);
  if (add) agent.addMessage(add);
  const screens = [];
  let error = null;
  await agent
    .runAgent(parameters, {
      onEvent: ({ event }) => print({ event }),
      onMessagesChanged({ messages }) {
        screens.push(messages.map((message) => message.content ?? ""));
        if (dropAt && messages.at(-1)?.content === dropAt) agent.abortRun();
      },
    })
    .catch((thrown) => (error = String(thrown)));
  print({ messages: agent.messages, state: agent.state, interrupts: agent.pendingInterrupts, screens, error });
}
