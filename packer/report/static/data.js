"use strict";

/* A page opened from disk may not fetch files, but it may run scripts. So each data file is a script that
   hands over gzipped JSON. */
const data = {
  requests: new Map(),
  packed: new Map(),

  load(name) {
    if (!this.requests.has(name)) this.requests.set(name, this.request(name));
    return this.requests.get(name);
  },

  async request(name) {
    const script = Object.assign(document.createElement("script"), { src: `report-files/data/${name}.js` });
    await new Promise((resolve, reject) => {
      script.onload = resolve;
      script.onerror = () => reject(new Error(`report-files/data/${name}.js is missing. Copy the whole folder.`));
      document.head.append(script);
    });
    script.remove();
    const text = atob(this.packed.get(name));
    this.packed.delete(name);
    const bytes = new Uint8Array(text.length);
    for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
    return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  },
};
