// Puts the server's answer into the page, and tells the server what the page holds and what is in sight.
(() => {
  const held = new Map();
  const away = new Set();
  const set = (id, data) => window.dash_clientside.set_props(id, { data });
  const sight = () => ({ away: [...away], height: innerHeight });

  const watcher = new IntersectionObserver((entries) => {
    for (const { target, isIntersecting, boundingClientRect } of entries) {
      // A hidden panel may come into sight with the next answer.
      if (isIntersecting || !boundingClientRect.height) away.delete(target.id);
      else away.add(target.id);
    }
    set("sight", sight());
  });

  function start() {
    document.querySelectorAll(".panel").forEach((panel) => watcher.observe(panel));
    return [window.kdrift.theme(), sight()];
  }

  function paint({ shown, updates }) {
    for (const [slot, html] of Object.entries(updates)) {
      window.kdrift.morph(document.getElementById(slot), html);
      if (slot in shown.stamps) held.set(slot, shown.stamps[slot]);
      else held.delete(slot);
    }
    // The server leaves out what is out of sight, or built on an answer that was overtaken. The page asks again.
    const behind = [...held.keys(), ...Object.keys(shown.stamps)].filter((slot) => held.get(slot) !== shown.stamps[slot]);
    if (behind.length) setTimeout(() => set("nudge", Date.now()));
    for (const panel of document.querySelectorAll(".panel")) panel.ariaBusy = behind.includes(panel.id) ? "true" : null;
    document.querySelector("main").ariaBusy = behind.length ? "true" : null;
    document.dispatchEvent(new CustomEvent("kdrift:painted", { detail: shown }));
    return { ...shown, stamps: Object.fromEntries(held) };
  }

  (window.dash_clientside ??= {}).screen = { start, paint };
})();
