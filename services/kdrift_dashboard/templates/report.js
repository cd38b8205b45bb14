// A report holds its panels twice, once for each theme. The light ones are in the page, so it can be read without scripts.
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
