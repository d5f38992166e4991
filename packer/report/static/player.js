"use strict";

/* One position over the versions of a clip: "original" and "codec". A clip without sound can still be sought. */
class Player {
  constructor(onMove, onSwitch) {
    this.onMove = onMove;
    this.onSwitch = onSwitch;
    this.preferred = "original";
    this.sounds = {};
    this.position = 0;
    this.buttons = [...$("versions").children];
    for (const button of this.buttons) {
      button.onclick = () => this.use(button.value);
      const audio = $(`audio-${button.value}`);
      audio.onplay = audio.onpause = () => this.follow();
    }
    $("play").onclick = () => this.toggle();
    $("seek").oninput = () => this.seek($("seek").valueAsNumber);
  }

  get version() {
    return this.sounds[this.preferred] ? this.preferred : Object.keys(this.sounds)[0];
  }

  get audio() {
    return $(`audio-${this.version}`);
  }

  get playing() {
    return this.audio ? !this.audio.paused : false;
  }

  open(sounds, duration) {
    this.audio?.pause();
    Object.assign(this, { sounds, duration });
    for (const { value } of this.buttons) if (sounds[value]) $(`audio-${value}`).src = sounds[value].url;
    $("seek").max = duration;
    $("transport").hidden = !this.audio;
    this.showVersion();
    this.seek(0);
  }

  play() {
    this.audio?.play().catch((error) => {
      // Moving on to another clip aborts a start that is still pending, which is no fault.
      if (error.name !== "AbortError") $("clock").textContent = "The audio cannot be played.";
    });
  }

  toggle() {
    if (this.playing) this.audio.pause();
    else this.play();
  }

  seek(seconds) {
    const position = Math.min(Math.max(seconds, 0), this.duration);
    if (this.audio) this.audio.currentTime = position;
    this.moveTo(position);
  }

  use(version) {
    if (!this.sounds[version]) return;
    const { playing } = this;
    const position = playing ? this.audio.currentTime : this.position;
    this.audio.pause();
    this.preferred = version;
    this.showVersion();
    this.seek(position);
    if (playing) this.play();
  }

  showVersion() {
    for (const button of this.buttons) {
      button.disabled = !this.sounds[button.value];
      button.ariaPressed = button.value === this.version;
    }
    this.onSwitch(this.sounds, this.version);
  }

  follow() {
    cancelAnimationFrame(this.frame);
    $("play").textContent = this.playing ? "Pause" : "Play";
    if (this.audio) this.moveTo(this.audio.currentTime);
    if (this.playing) this.frame = requestAnimationFrame(() => this.follow());
  }

  moveTo(position) {
    this.position = $("seek").value = position;
    $("clock").textContent = `${position.toFixed(2)} / ${this.duration.toFixed(2)} s`;
    this.onMove(position);
  }
}
