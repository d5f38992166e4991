"use strict";

const $ = (id) => document.getElementById(id);

/* Strings among the children become text, never markup. */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  for (const child of children.flat()) made.append(child);
  return made;
}

/* Scrolls `box` alone, where scrollIntoView would move the page too. */
function reveal(box, child) {
  const lowest = child.offsetTop + child.offsetHeight - box.clientHeight;
  box.scrollTop = Math.min(Math.max(box.scrollTop, lowest), child.offsetTop);
}

const count = (number) => number.toLocaleString("en");
