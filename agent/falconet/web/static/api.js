// The HTTP routes of the history. The token goes in a header, so pictures and clips arrive as blobs.

import { queryOf } from "./route.js";

const ANSWER_MS = 30_000;

export class Api {
  /** The agent's `box` topic. */
  box = null;

  constructor(connection) {
    this.connection = connection;
  }

  async json(path, query, signal) {
    return (await this.#get(path, query, signal)).json();
  }

  async blob(path, query, signal) {
    return (await this.#get(path, query, signal)).blob();
  }

  /** Throws an error whose message is for the user. A large clip may take longer than `ANSWER_MS`. */
  async #get(path, query, signal) {
    const headers = this.box.needs_token ? { Authorization: `Bearer ${this.connection.token}` } : {};
    const silence = new AbortController();
    const timer = setTimeout(() => silence.abort(), ANSWER_MS);
    const options = { headers, signal: AbortSignal.any([signal, silence.signal]) };
    const response = await fetch(`api/${path}?${queryOf(query)}`, options).catch(() => null);
    clearTimeout(timer);
    if (!response) throw new Error("the box does not answer");
    if (response.ok) return response;
    const { error } = await response.json().catch(() => ({}));
    throw new Error(error ?? `the box answered with status ${response.status}`);
  }
}

export const eventPath = (id, file = "") => `events/${encodeURIComponent(id)}${file && `/${file}`}`;

/** One request at a time: a new one cancels the one before, whose answer is then never used. */
export class LatestRequest {
  #controller = null;

  async run(request, onAnswer, onError) {
    this.cancel();
    const { signal } = (this.#controller = new AbortController());
    let answer;
    try {
      answer = await request(signal);
    } catch (error) {
      if (!signal.aborted) onError(error);
      return;
    }
    if (!signal.aborted) onAnswer(answer);
  }

  cancel() {
    this.#controller?.abort();
  }
}
