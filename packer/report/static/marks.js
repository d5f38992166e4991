"use strict";

/* Good and bad marks by clip id, kept in the browser's storage where it has any. */
class Marks {
  constructor(release, excluded, onChange) {
    this.key = `packer-marks-${release}`;
    this.excluded = excluded;
    this.onChange = onChange;
    this.byId = new Map();
    this.restore();
    addEventListener("storage", () => {
      this.restore();
      onChange();
    });
  }

  restore() {
    try {
      this.byId = new Map(JSON.parse(localStorage.getItem(this.key)));
    } catch {
      this.unsaved = true;
    }
  }

  /* No `mark` clears it. */
  set(id, mark) {
    if (mark) this.byId.set(id, mark);
    else this.byId.delete(id);
    try {
      localStorage.setItem(this.key, JSON.stringify([...this.byId]));
    } catch {
      this.unsaved = true;
    }
    this.onChange();
  }

  total(mark) {
    return [...this.byId.values()].filter((given) => given === mark).length;
  }

  /* With the clips that an earlier review excluded: without them the next build would bring those back. */
  download() {
    const marks = new Map([...this.excluded.map((id) => [id, "bad"]), ...this.byId]);
    const lines = [...marks].map(([id, mark]) => `${JSON.stringify({ id, mark })}\n`);
    const href = URL.createObjectURL(new Blob(lines, { type: "application/jsonl" }));
    Object.assign(element("a"), { href, download: "marks.jsonl" }).click();
  }
}
