// The WebSocket to the agent; wire.py defines the messages. It is closed while the page is hidden.

const NO_TOKEN = 4401;
const FULL = 4429;
const RETRY_MS = 2000;
const SILENCE_MS = 15000;

export class Connection {
  #socket = null;
  #timer = null;
  #needsToken = false;
  #isAccepted = false;
  #snapshots = []; // who waits for a picture; the agent replies in order

  /** `on` has `opened`, `lost`, `full`, `refused`, `news`, `frame` and `yaml`. */
  constructor(on) {
    this.on = on;
    document.addEventListener("visibilitychange", () => this.#connect());
    addEventListener("hashchange", () => this.#takeTokenFromAddress());
  }

  get token() {
    return sessionStorage.getItem("token") ?? "";
  }

  start() {
    if (!this.#takeTokenFromAddress()) this.#connect();
  }

  /** A token may come in the address as `#token=…`, which a browser does not send. */
  #takeTokenFromAddress() {
    const given = location.hash.match(/^#token=(.+)/)?.[1];
    if (!given) return false;
    history.replaceState(null, "", location.pathname);
    this.signIn(new URLSearchParams(`t=${given.replace(/[+&]/g, encodeURIComponent)}`).get("t"));
    return true;
  }

  signOut() {
    this.#lock("");
  }

  signIn(token) {
    sessionStorage.setItem("token", token);
    this.#needsToken = false;
    this.#connect();
  }

  /** The picture of one of the agent's recent events, or null. */
  recentSnapshot(id) {
    return new Promise((resolve) => (this.send({ type: "snapshot", id }) ? this.#snapshots.push(resolve) : resolve(null)));
  }

  /** Returns whether the message was sent. */
  send(message) {
    if (this.#socket?.readyState !== WebSocket.OPEN) return false;
    this.#socket.send(JSON.stringify(message));
    return true;
  }

  #connect() {
    this.#drop();
    if (document.hidden || this.#needsToken) return;
    const address = new URL("live", location.href);
    address.protocol = location.protocol.replace("http", "ws");
    const socket = (this.#socket = new WebSocket(address));
    socket.binaryType = "arraybuffer";
    socket.onopen = () => this.send({ type: "hello", token: this.token });
    socket.onclose = (event) => this.#closed(event);
    socket.onmessage = ({ data }) => {
      this.#restartTimeout();
      if (!this.#isAccepted) this.on.opened();
      this.#isAccepted = true;
      const message = typeof data === "string" ? JSON.parse(data) : unpack(data);
      if (message.type === "snapshot") this.#snapshots.shift()(message.picture.size ? message.picture : null);
      else this.on[message.type](message);
    };
    this.#restartTimeout();
  }

  #restartTimeout() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#closed({}), SILENCE_MS);
  }

  #closed({ code, reason }) {
    if (code === NO_TOKEN) {
      const hasChanged = this.#isAccepted && "The box's token has changed. Enter the new one.";
      return this.#lock(hasChanged || (this.token && "That is not the box's token."));
    }
    this.#drop();
    if (code === FULL) this.on.full(reason);
    else this.on.lost(reason || "the agent does not answer");
    this.#timer = setTimeout(() => this.#connect(), RETRY_MS);
  }

  #lock(reason) {
    this.#drop();
    this.#needsToken = true;
    sessionStorage.removeItem("token");
    this.on.refused(reason);
  }

  #drop() {
    clearTimeout(this.#timer);
    this.#isAccepted = false;
    for (const resolve of this.#snapshots.splice(0)) resolve(null);
    if (!this.#socket) return;
    this.#socket.onclose = this.#socket.onmessage = this.#socket.onopen = null;
    this.#socket.close();
    this.#socket = null;
  }
}

function unpack(buffer) {
  const end = 4 + new DataView(buffer).getUint32(0);
  const header = JSON.parse(new TextDecoder().decode(buffer.slice(4, end)));
  return { ...header, picture: new Blob([buffer.slice(end)], { type: "image/jpeg" }) };
}
