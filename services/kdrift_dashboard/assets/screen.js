// Puts the server's answer into the page, and says what the page holds from then on.
(() => {
  let held = {};

  function paint({ shown, updates }) {
    for (const [slot, html] of Object.entries(updates)) {
      window.kdrift.morph(document.getElementById(slot), html);
      held[slot] = shown.stamps[slot];
    }
    held = Object.fromEntries(Object.entries(held).filter(([, stamp]) => stamp !== undefined));
    // An answer may build on one that was overtaken before it was painted. Then the page asks for the rest.
    const behind = Object.keys({ ...held, ...shown.stamps }).some((slot) => held[slot] !== shown.stamps[slot]);
    if (behind) setTimeout(() => window.dash_clientside.set_props("nudge", { data: Date.now() }));
    document.querySelector("main").ariaBusy = behind ? "true" : null;
    document.dispatchEvent(new CustomEvent("kdrift:painted", { detail: shown }));
    return { ...shown, stamps: { ...held } };
  }

  (window.dash_clientside ??= {}).screen = { paint };
})();
