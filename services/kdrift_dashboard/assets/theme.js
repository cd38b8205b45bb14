// Follows the system's light or dark setting until the viewer uses the switch. The dashboard and reports both run this.
(() => {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const theme = () => localStorage.getItem("kdrift-theme") ?? (system.matches ? "dark" : "light");
  const paint = () => (document.documentElement.style.colorScheme = theme());
  const announce = () => document.dispatchEvent(new CustomEvent("kdrift:theme", { detail: paint() }));

  (window.kdrift ??= {}).theme = theme;
  paint();
  system.addEventListener("change", announce);
  addEventListener("storage", announce);
  document.addEventListener("click", ({ target }) => {
    if (target.id !== "switch-theme") return;
    localStorage.setItem("kdrift-theme", theme() === "dark" ? "light" : "dark");
    announce();
  });
})();
