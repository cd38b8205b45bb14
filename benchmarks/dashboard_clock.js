// The stopwatch of dashboard.py, inside the page. It stops when a frame with the answer has been drawn.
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
    for (const waiting of [() => busy().some((element) => !element.matches("main") && inSight(element)), () => busy().length]) {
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
