// A page's chat without React: `node ai_sdk.js VERSION` runs each line of its input, and prints what the page then shows.
import { createInterface } from "node:readline";

const version = process.argv[2];
const ai = await import(`ai${version}`);

class State {
  status = "ready";
  error = undefined;
  messages = [];
  pushMessage = (message) => (this.messages = [...this.messages, structuredClone(message)]);
  popMessage = () => (this.messages = this.messages.slice(0, -1));
  replaceMessage = (index, message) => (this.messages = this.messages.with(index, structuredClone(message)));
  snapshot = (value) => structuredClone(value);
}

class Chat extends ai.AbstractChat {}

let chat, api;
const pause = () => new Promise((resolve) => setTimeout(resolve, 10));

const page = {
  open(url, id) {
    api = url;
    chat = new Chat({
      id,
      state: new State(),
      transport: new ai.DefaultChatTransport({ api: version === "6" ? api : `${api}?version=${version}` }),
      sendAutomaticallyWhen: ai.lastAssistantMessageIsCompleteWithApprovalResponses,
    });
  },
  send: (message) => chat.sendMessage(message),
  regenerate: (options) => chat.regenerate(options),
  stop: () => chat.stop(),
  resume: () => chat.resumeStream(),
  async answer(response) {
    await chat.addToolApprovalResponse(response);
    await pause();
    await page.settle();
  },
  async load() {
    const messages = await (await fetch(`${api}/${chat.id}/messages`)).json();
    chat.messages = await ai.validateUIMessages({ messages });
  },
  async until(text, action, ...given) {
    page[action](...given);
    const shows = (part) => part.text?.includes(text) || part.state === text;
    while (!(chat.lastMessage?.role === "assistant" && chat.lastMessage.parts.some(shows))) await pause();
  },
  async streaming() {
    while (chat.status !== "streaming") await pause();
  },
  async settle() {
    while (["submitted", "streaming"].includes(chat.status)) await pause();
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const [action, ...given] = JSON.parse(line);
  await page[action](...given);
  console.log(JSON.stringify({ status: chat.status, error: chat.error?.message, messages: chat.messages }));
}
