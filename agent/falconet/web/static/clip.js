// An event's clip: its player and its download. It is fetched only when the user asks for it.

import { eventPath, LatestRequest } from "./api.js";
import { download, setSource } from "./blobs.js";
import { button, formatNumber, make } from "./elements.js";
import { localTime } from "./time.js";

const LEAD_SECONDS = 2;
const CANNOT_PLAY =
  "This browser cannot play the clip. A clip keeps the camera's codec, and many browsers lack H.265. " +
  "Download the clip, and open it in a player such as VLC.";

export class Clip {
  #request = new LatestRequest();
  #event = null;
  #blob = null;

  constructor(api) {
    this.api = api;
    this.video = make("video", { controls: true, muted: true, playsInline: true, hidden: true });
    this.video.onloadedmetadata = () => this.#start();
    this.video.onerror = () => this.#refuse();
    this.play = button("Play clip", () => this.#togglePlayer(), "button.primary");
    this.save = button("", () => this.#fetch((blob) => download(blob, fileName(this.#event))));
    this.status = make("p.quiet", { role: "status" });
    this.release();
  }

  /** `isExpected` says whether a clip may still come. */
  show(event, isExpected) {
    const { clip } = event.evidence ?? {};
    if (this.#event?.evidence?.clip?.bytes) return;
    this.#event = event;
    this.play.hidden = this.save.hidden = !clip?.bytes;
    if (clip?.bytes) this.save.textContent = `Download clip (${formatNumber(Math.max(0.1, clip.bytes / 2 ** 20))} MiB)`;
    if (clip?.problem) this.#say(`No clip: ${clip.problem}`);
    else this.#say(!clip && isExpected ? "The clip is being recorded…" : "");
  }

  release() {
    this.#request.cancel();
    this.#event = this.#blob = null;
    this.play.hidden = this.save.hidden = true;
    this.#setPlayer(null);
    this.#say("");
  }

  #togglePlayer() {
    if (this.video.hidden) this.#fetch((blob) => this.#setPlayer(blob));
    else this.#setPlayer(null);
  }

  #setPlayer(blob) {
    setSource(this.video, blob);
    this.play.textContent = blob ? "Show picture" : "Play clip";
  }

  #fetch(use) {
    this.#say("Loading the clip…");
    this.#request.run(
      (signal) => this.#blob ?? this.api.blob(eventPath(this.#event.id, "clip.mp4"), {}, signal),
      (blob) => {
        this.#say("");
        use((this.#blob = blob));
      },
      (error) => this.#say(`The clip cannot be loaded: ${error.message}.`, "bad"),
    );
  }

  #start() {
    // Some browsers open a file whose codec they lack, and then show no picture.
    if (!this.video.videoWidth) return this.#refuse();
    const offset = this.#event.evidence.clip.offset ?? 0;
    this.video.currentTime = Math.max(0, Math.min(offset, this.video.duration) - LEAD_SECONDS);
    this.video.play().catch(() => {}); // if autoplay is off, the user starts it with the controls
    this.#say(`The event is at ${formatNumber(offset)} s of the clip.`);
  }

  #refuse() {
    this.#setPlayer(null);
    this.#say(CANNOT_PLAY, "bad");
  }

  #say(text, kind = "quiet") {
    Object.assign(this.status, { textContent: text, className: kind });
  }
}

/** The browser replaces the characters that a file name cannot have. */
const fileName = ({ camera, time, type }) => `${camera}-${localTime(time).replaceAll(":", "")}-${type}.mp4`;
