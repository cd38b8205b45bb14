// The keyboard shortcuts. `KEYS` in pages/frame.py lists them for the help dialog.
(() => {
  const MENUS = { t: "task", s: "stage", l: "layer" };
  const PAGERS = { p: "page", f: "filter" };
  const ARROWS = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 };
  const LISTS = "tbody:has(> [data-event]), .cards, .clusters, .chips:not(.clusters *)";
  const LONG_LIST = 8;
  const press = (selector) => [...document.querySelectorAll(selector)].find((button) => button.offsetParent)?.click();
  const items = (list) => [...list.querySelectorAll("[data-event]:not(:disabled, tr *)")];

  function stepMenu(name, by) {
    const menu = document.querySelector(`select[data-key=${name}]`);
    if (!menu?.options[menu.selectedIndex + by]) return;
    menu.selectedIndex += by;
    menu.dispatchEvent(new Event("change", { bubbles: true }));
  }

  function focusPanel(by) {
    const panels = [...document.querySelectorAll(".panel")].filter((panel) => panel.offsetParent);
    const panel = panels[panels.indexOf(document.activeElement.closest(".panel")) + by];
    panel?.scrollIntoView({ block: "nearest" });
    panel?.querySelector(".maximise, .restore")?.focus();
  }

  document.addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
    if (key === "Escape") return press('.run-name[aria-pressed="true"], .restore');
    if (target.matches("input, textarea, select")) return;
    const letter = key.toLowerCase();
    const by = event.shiftKey ? -1 : 1;
    if (letter in MENUS) stepMenu(MENUS[letter], by);
    else if (letter in PAGERS) press(`.pager [title="${by > 0 ? "Next" : "Previous"} ${PAGERS[letter]}"]`);
    else if (letter === "v") focusPanel(by);
    else if (letter === "d") press("#switch-theme");
    else if (key === "?") press("#show-keys");
    else if ((key === "Enter" || key === " ") && target.matches("[data-event]:not(button)")) target.click();
    else if (key in ARROWS && target.closest(LISTS)) {
      const all = items(target.closest(LISTS));
      all[all.indexOf(target) + ARROWS[key]]?.focus();
    } else return;
    event.preventDefault();
  });

  document.addEventListener("click", ({ target }) => target.id === "show-keys" && document.getElementById("keys").showModal());

  // The Tab key stops only once in a long list, at the selected item. The arrow keys move within the list.
  document.addEventListener("kdrift:painted", () => {
    for (const all of [...document.querySelectorAll(LISTS)].map(items).filter((all) => all.length > LONG_LIST)) {
      const stop = all.find((item) => item.matches('.chosen, [aria-pressed="true"]')) ?? all[0];
      for (const item of all) item.tabIndex = item === stop ? 0 : -1;
    }
  });
})();
