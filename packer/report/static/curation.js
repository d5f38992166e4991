"use strict";

/* One player sounds at a time. Media events do not bubble, so they are caught on their way down. */
document.addEventListener("play", ({ target }) => {
  for (const audio of document.querySelectorAll("audio")) if (audio !== target) audio.pause();
}, true);

/* In a chain, the clip that is sounding lights up, and a click on a clip plays from its start. */
document.addEventListener("timeupdate", ({ target }) => {
  const rows = [...target.closest(".card").querySelectorAll("[data-start]")];
  const sounding = rows.findLast((row) => row.dataset.start <= target.currentTime + 0.002);
  for (const row of rows) row.classList.toggle("now", row === sounding && !target.ended);
}, true);

document.addEventListener("click", ({ target }) => {
  const row = target.closest("[data-start]");
  if (!row) return;
  const audio = row.closest(".card").querySelector("audio");
  audio.currentTime = row.dataset.start;
  audio.play();
});
