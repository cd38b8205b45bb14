// Puts the server's answer into the page, and tells the server what the page holds and what is in sight.
(() => {
  const BAR_PIXELS = 42;
  const held = new Map();
  const away = new Set();
  let told;
  const set = (id, data) => window.dash_clientside.set_props(id, { data });
  const sight = () => ({ away: [...away], height: innerHeight });

  const watcher = new IntersectionObserver((entries) => {
    for (const { target, isIntersecting, boundingClientRect } of entries) {
      // A hidden panel may come into sight with the next answer.
      if (isIntersecting || !boundingClientRect.height) away.delete(target.id);
      else away.add(target.id);
    }
    if (told !== (told = JSON.stringify(sight()))) set("sight", sight());
  }, { rootMargin: `-${BAR_PIXELS}px 0px 0px` });

  function start() {
    return [window.kdrift.theme(), sight()];
  }

  function apply({ shown, updates }) {
    for (const [slot, html] of Object.entries(updates)) {
      window.kdrift.morph(document.getElementById(slot), html);
      if (slot in shown.stamps) held.set(slot, shown.stamps[slot]);
      else held.delete(slot);
    }
    // The server leaves out what is out of sight, or built on an answer that was overtaken. The page asks again.
    const behind = [...held.keys(), ...Object.keys(shown.stamps)].filter((slot) => held.get(slot) !== shown.stamps[slot]);
    for (const element of document.querySelectorAll("main, .panel")) {
      element.ariaBusy = (element.id ? behind.includes(element.id) : behind.length) ? "true" : null;
      element.classList.toggle("maximised", element.querySelector(".restore") !== null);
    }
    // A panel that appears out of sight crosses no edge, so it is reported only if it is watched anew.
    watcher.disconnect();
    document.querySelectorAll(".panel").forEach((panel) => watcher.observe(panel));
    document.dispatchEvent(new CustomEvent("kdrift:painted", { detail: shown }));
    return [{ ...shown, stamps: Object.fromEntries(held) }, behind.length > 0];
  }

  function paint(answer) {
    const [shown, behind] = apply(answer);
    if (behind) setTimeout(() => set("nudge", Date.now()));
    return shown;
  }

  // The reply to an event may bring another address with its screen. That change of address fetches the rest.
  function follow({ answer }) {
    setTimeout(() => document.dispatchEvent(new CustomEvent("kdrift:replied")));
    if (!answer) return Array(2).fill(window.dash_clientside.no_update);
    const [shown] = apply(answer);
    if (shown.asked === location.search) setTimeout(() => set("nudge", Date.now()));
    return [shown, shown.asked];
  }

  (window.dash_clientside ??= {}).screen = { start, paint, follow };
})();
