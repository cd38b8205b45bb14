// The keyboard. frame.KEYS lists these keys for the viewer.
(() => {
  const MENUS = { t: "task", s: "stage", l: "layer" };
  const ARROWS = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 };
  const LISTS = "tbody:has(> [data-event]), .chips";
  const LONG_LIST = 8;
  const press = (selector) => [...document.querySelectorAll(selector)].find((button) => button.offsetParent)?.click();
  const items = (list) => [...list.children].filter((item) => item.matches("[data-event]:not(:disabled)"));

  function step(name, by) {
    const menu = document.querySelector(`select[data-key=${name}]`);
    if (!menu?.options[menu.selectedIndex + by]) return;
    menu.selectedIndex += by;
    menu.dispatchEvent(new Event("change", { bubbles: true }));
  }

  document.addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
    if (key === "Escape") return press('.run-name[aria-pressed="true"], .restore');
    if (target.matches("input, textarea, select")) return;
    const [letter, by] = [key.toLowerCase(), event.shiftKey ? -1 : 1];
    if (letter in MENUS) step(MENUS[letter], by);
    else if (letter === "p") press(`.pager [title="${by > 0 ? "Next" : "Previous"} page"]`);
    else if (letter === "d") press("#switch-theme");
    else if (key === "?") press("#show-keys");
    else if ((key === "Enter" || key === " ") && target.matches("[data-event]:not(button)")) target.click();
    else if (key in ARROWS && target.parentElement?.matches(LISTS)) {
      const all = items(target.parentElement);
      all[all.indexOf(target) + ARROWS[key]]?.focus();
    } else return;
    event.preventDefault();
  });

  document.addEventListener("click", ({ target }) => target.id === "show-keys" && document.getElementById("keys").showModal());

  // Tab stops once in a long list, at what is chosen. The arrows move within it.
  document.addEventListener("kdrift:painted", () => {
    for (const all of [...document.querySelectorAll(LISTS)].map(items).filter((all) => all.length > LONG_LIST)) {
      const stop = all.find((item) => item.matches('.chosen, [aria-pressed="true"]')) ?? all[0];
      for (const item of all) item.tabIndex = item === stop ? 0 : -1;
    }
  });
})();
