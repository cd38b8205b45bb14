// The stopwatch of benchmarks/dashboard.py, which runs inside the page. `window.measured` resolves to two times in
// milliseconds: until the visible panels are up to date and drawn, and until all panels are.
(() => {
  const frame = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  const next = (...kinds) =>
    new Promise((done) => kinds.forEach((kind) => document.addEventListener(kind, done, { once: true, capture: true })));
  const busy = () => [...document.querySelectorAll("[aria-busy]")];
  const inSight = (element) => {
    const { top, bottom } = element.getBoundingClientRect();
    return top < innerHeight && bottom > document.querySelector(".bar").offsetHeight;
  };

  async function since(start) {
    await next("kdrift:painted");
    const times = [];
    const visibleIsBusy = () => busy().some((element) => !element.matches("main") && inSight(element));
    const anyIsBusy = () => busy().length > 0;
    for (const waiting of [visibleIsBusy, anyIsBusy]) {
      await null;
      while (waiting()) await new Promise((done) => setTimeout(done, 2));
      await frame();
      times.push(performance.now() - start);
    }
    return times;
  }

  window.measured = since(0);
  window.measureNext = () => {
    window.measured = next("pointerup", "change").then((event) => since(event.timeStamp));
  };
})();
