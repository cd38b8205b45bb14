// The file holds the panels in both themes. The light ones are in the page, so that it reads without scripts.
(() => {
  const grid = document.getElementById("grid");
  const panels = { light: grid.innerHTML, dark: document.getElementById("dark").innerHTML };
  const paint = () => {
    window.kdrift.morph(grid, panels[window.kdrift.theme()]);
    document.dispatchEvent(new CustomEvent("kdrift:painted"));
  };
  document.addEventListener("kdrift:theme", paint);
  paint();
})();
