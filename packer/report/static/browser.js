"use strict";

const PAGE_ROWS = 50;

/* The filters, and the list of the clips that pass them. A clip is known by its row in the release. */
class Browser {
  constructor(clips, marks, onSelect) {
    Object.assign(this, { clips, marks, onSelect, rows: [], at: 0, searches: 0 });
    $("previous").onclick = () => this.select(this.first - PAGE_ROWS);
    $("next").onclick = () => this.select(this.first + PAGE_ROWS);
  }

  get row() {
    return this.rows[this.at];
  }

  get first() {
    return this.at - (this.at % PAGE_ROWS);
  }

  /* Selects the clip with the id `wanted` if it passes, else the first that does. */
  async filter({ q, only, order, ...facets }, wanted) {
    const { clips, marks } = this;
    const search = ++this.searches;
    const terms = (q.normalize("NFC").toLowerCase().match(/"[^"]+"?|[^\s"]+/g) ?? []).map((term) => term.replaceAll('"', ""));
    const texts = terms.length ? await data.load("search") : [];
    if (search !== this.searches) return;

    const tests = terms.map((term) => (row) => texts[row].includes(term));
    for (const [name, value] of Object.entries(facets)) if (value) tests.push((row) => clips[name][row] === value);
    const hasMark = (mark) => (row) => marks.byId.get(clips.id[row]) === mark;
    const groups = {
      audio: (row) => clips.audio[row],
      flagged: (row) => clips.flags[row].length,
      unmarked: hasMark(undefined),
      good: hasMark("good"),
      bad: hasMark("bad"),
    };
    if (only) tests.push(groups[only] ?? ((row) => clips.flags[row].includes(only)));
    this.rows = [...clips.id.keys()].filter((row) => tests.every((test) => test(row)));

    const orders = {
      "": (a, b) => clips.audio[b] - clips.audio[a],
      shortest: (a, b) => clips.duration_s[a] - clips.duration_s[b],
      longest: (a, b) => clips.duration_s[b] - clips.duration_s[a],
      slowest: (a, b) => clips.words[a] / clips.duration_s[a] - clips.words[b] / clips.duration_s[b],
      fastest: (a, b) => orders.slowest(b, a),
    };
    this.rows.sort(orders[order]);
    this.select(this.rows.findIndex((row) => clips.id[row] === wanted));
  }

  select(at) {
    this.at = Math.max(Math.min(at, this.rows.length - 1), 0);
    this.draw();
    if (this.rows.length) reveal($("list"), $("list").children[this.at - this.first]);
    this.onSelect(this.row);
  }

  draw() {
    const { first, rows } = this;
    const shown = rows.slice(first, first + PAGE_ROWS);
    const focused = $("list").contains(document.activeElement);
    $("list").replaceChildren(...shown.map((row, offset) => this.entry(row, first + offset)));
    if (focused) $("list").children[this.at - first]?.focus({ preventScroll: true });
    const total = `${count(rows.length)} ${rows.length === 1 ? "clip" : "clips"}`;
    const paged = rows.length > PAGE_ROWS;
    $("matches").textContent = paged ? `${count(first + 1)}–${count(first + shown.length)} of ${total}` : total;
    $("previous").hidden = $("next").hidden = !paged;
    $("previous").disabled = !first;
    $("next").disabled = first + PAGE_ROWS >= rows.length;
  }

  entry(row, at) {
    const { id, opening, duration_s, flags, audio } = this.clips;
    const mark = this.marks.byId.get(id[row]);
    const heading = element("span", "row", element("strong", "", id[row]));
    if (mark) heading.append(element("span", `tag ${mark}`, mark));
    if (flags[row].length) heading.append(element("span", "tag warn", "flagged"));
    if (audio[row]) heading.append(Object.assign(element("span", "tag info", "♪"), { title: "Has audio" }));
    heading.append(element("span", "muted", `${duration_s[row].toFixed(1)} s`));
    const button = element("button", "", heading, element("span", "muted opening", opening[row] || "No words"));
    return Object.assign(button, { ariaCurrent: at === this.at, onclick: () => this.select(at) });
  }
}
