"use strict";

/* Joins the parts of the clips page. The filters and the open clip are in the address, so a view can be linked. */
async function start() {
  const { clips, release, excluded, chunk_clips } = await data.load("list");
  const form = $("filters");
  const filters = () => Object.fromEntries(new FormData(form));
  const timeline = new Timeline((seconds) => player.seek(seconds));
  const player = new Player((position) => timeline.moveTo(position), (...sound) => timeline.drawSound(...sound));
  const marks = new Marks(release, excluded, () => (browser.draw(), showMarks()));
  const browser = new Browser(clips, marks, (row) => open(row).catch(fail));
  let shown; // the row whose clip is on the page
  let listening = false; // whether the next clip plays by itself

  async function open(row) {
    const view = Object.entries({ ...filters(), id: clips.id[row] }).filter(([, value]) => value);
    history.replaceState(null, "", `#${new URLSearchParams(view)}`);
    if (row === shown && row !== undefined) return;
    listening ||= player.playing;
    player.audio?.pause();
    shown = undefined;
    if (row === undefined) return say("No clip matches. Try fewer words or filters.");
    const [chunk, sample] = await Promise.all([
      data.load(`clips-${Math.floor(row / chunk_clips)}`),
      clips.audio[row] ? data.load(`sound-${row}`) : null,
    ]);
    if (row !== browser.row) return;
    shown = row;
    showClip(row, chunk[row % chunk_clips], sample);
    if (listening) player.play();
    listening = false;
  }

  function showClip(row, clip, sample) {
    say("");
    $("title").textContent = clips.id[row];
    $("caption").textContent = clip.caption;
    $("remarks").replaceChildren(
      ...[clip.fault].filter(Boolean).map((fault) => element("p", "notice bad", fault)),
      ...[...form.only.options]
        .filter((option) => option.title && clips.flags[row].includes(option.value))
        .map((option) => element("p", "notice warn", element("strong", "", `${option.value}: `), option.title)),
      ...(sample?.remarks ?? []).map((remark) => element("p", "notice plain", remark)),
    );
    $("remarks").hidden = !$("remarks").children.length;
    $("no-audio").hidden = !!sample;
    $("facts").replaceChildren(...clip.facts.flatMap(([name, value]) => [element("dt", "", name), element("dd", "", value)]));
    if (clip.reference_id !== null) {
      const href = `#${new URLSearchParams({ id: clip.reference_id })}`;
      const link = Object.assign(element("a", "", clip.reference_id), { href });
      $("facts").append(element("dt", "", "Reference"), element("dd", "", link));
    }
    timeline.show(clip, clips.duration_s[row]);
    player.open(sample?.sounds ?? {}, clips.duration_s[row]);
    showMarks();
  }

  function showMarks() {
    for (const button of $("marking").children) button.ariaPressed = marks.byId.get(clips.id[shown]) === button.value;
    $("tally").textContent = `${count(marks.total("good"))} good, ${count(marks.total("bad"))} bad`;
    $("download").disabled = !marks.byId.size;
    $("unsaved").hidden = !marks.unsaved;
  }

  function mark(value) {
    if (shown === undefined) return;
    marks.set(clips.id[shown], value);
    if (!value) return;
    listening = player.position > 0 && browser.at + 1 < browser.rows.length;
    browser.select(browser.at + 1);
  }

  function readAddress() {
    const view = new URLSearchParams(location.hash.slice(1));
    for (const field of form.elements) {
      field.value = view.get(field.name) ?? "";
      if (field.selectedIndex < 0) field.value = "";
    }
    browser.filter(filters(), view.get("id")).catch(fail);
  }

  const keys = {
    " ": () => player.toggle(),
    j: () => browser.select(browser.at + 1),
    k: () => browser.select(browser.at - 1),
    arrowleft: () => player.seek(player.position - 2),
    arrowright: () => player.seek(player.position + 2),
    s: () => player.use(player.version === "codec" ? "original" : "codec"),
    g: () => mark("good"),
    b: () => mark("bad"),
    u: () => mark(),
    "/": () => form.q.select(),
  };
  document.onkeydown = (event) => {
    const { key, target } = event;
    if (target === form.q && (key === "Enter" || key === "Escape")) target.blur();
    else if (target === form.q || event.ctrlKey || event.metaKey || event.altKey || !keys[key.toLowerCase()]) return;
    else if (!(event.repeat && "gb ".includes(key.toLowerCase()))) keys[key.toLowerCase()]();
    event.preventDefault();
  };
  for (const button of $("marking").children) button.onclick = () => mark(button.ariaPressed === "true" ? "" : button.value);
  $("download").onclick = () => marks.download();
  form.q.onfocus = () => data.load("search").catch(fail);
  form.oninput = () => browser.filter(filters(), clips.id[shown]).catch(fail);
  onhashchange = readAddress;
  showMarks();
  readAddress();
}

/* A message takes the place of the clip. */
function say(message) {
  $("message").textContent = message;
  $("message").hidden = !message;
  $("clip").hidden = !!message;
}

const fail = (error) => say(error.message);

start().catch(fail);
