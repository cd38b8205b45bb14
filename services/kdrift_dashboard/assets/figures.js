// Draws each element that holds a figure: those in sight at once, the others one by one. Until then it is aria-busy.
(() => {
  const PAUSE_MILLISECONDS = 120;
  const drawn = new Map();
  const sizes = new ResizeObserver(() => setTimeout(refresh));
  let timer;

  const inSight = (holder) => {
    const { top, bottom } = holder.getBoundingClientRect();
    return top < innerHeight && bottom > Math.max(0, document.querySelector(".bar").getBoundingClientRect().bottom);
  };

  function draw(holder) {
    const state = drawn.get(holder);
    Object.assign(state, { text: holder.dataset.figure, width: holder.clientWidth, height: holder.clientHeight });
    const figure = JSON.parse(state.text);
    // Plotly compares arrays by identity. Given the traces that it has, it draws only what changed around them.
    const traces = figure.data.map((trace) => JSON.stringify(trace));
    figure.data = figure.data.map((trace, index) => (traces[index] === state.traces?.[index] ? state.plot.data[index] : trace));
    state.traces = traces;
    Object.assign(figure.layout, { width: state.width, height: state.height });
    const whole = Object.entries(figure.layout).flatMap(([name, axis]) => (/^[xy]axis/.test(name) ? [[name, structuredClone(axis)]] : []));
    holder.dispatchEvent(new CustomEvent("kdrift:drawing", { bubbles: true, detail: figure }));
    state.busy = true;
    window.Plotly.react(state.plot, figure).finally(() => {
      state.busy = false;
      // Plotly would reset a zoom to the ranges of the first figure that it drew here, such as another task's.
      for (const [name, { range, autorange }] of whole) {
        const [_rangeInitial0, _rangeInitial1] = range ?? [];
        Object.assign(state.plot._fullLayout?.[name] ?? {}, { _rangeInitial0, _rangeInitial1, _autorangeInitial: autorange });
      }
      if (!due(holder)) holder.removeAttribute("aria-busy");
      holder.dispatchEvent(new CustomEvent("kdrift:drawn", { bubbles: true, detail: state.plot }));
    });
  }

  function due(holder) {
    const { text, width, height } = drawn.get(holder) ?? {};
    const [across, up] = [holder.clientWidth, holder.clientHeight];
    return across > 0 && up > 0 && (text !== holder.dataset.figure || width !== across || height !== up);
  }

  function drawNext() {
    const holder = [...drawn.keys()].find(due);
    if (!holder) return;
    draw(holder);
    timer = setTimeout(drawNext);
  }

  function refresh() {
    for (const [holder, { plot }] of drawn) {
      if (holder.isConnected) continue;
      window.Plotly?.purge(plot);
      sizes.unobserve(holder);
      drawn.delete(holder);
    }
    const holders = [...document.querySelectorAll("[data-figure]")];
    for (const holder of holders.filter((holder) => !drawn.has(holder))) {
      drawn.set(holder, { plot: document.createElement("div") });
      holder.append(drawn.get(holder).plot, window.kdrift.downloadButtons());
      sizes.observe(holder);
    }
    const waiting = holders.filter(due);
    const first = waiting.filter(inSight);
    for (const holder of holders) {
      if (waiting.includes(holder) || drawn.get(holder).busy) holder.setAttribute("aria-busy", "true");
      else holder.removeAttribute("aria-busy");
    }
    if (!window.Plotly) return;
    first.forEach(draw);
    clearTimeout(timer);
    timer = setTimeout(drawNext, PAUSE_MILLISECONDS);
  }

  document.addEventListener("kdrift:painted", refresh);
  // Plotly holds the page for half a second as it starts. So it waits until the server has its first question.
  let library;
  (window.kdrift ??= {}).loadPlotly = () => {
    const { href } = document.getElementById("plotly");
    library ??= document.head.appendChild(Object.assign(document.createElement("script"), { src: href, onload: refresh }));
  };
  addEventListener("scroll", () => document.querySelector(".graph[aria-busy]") && refresh(), { passive: true });
  addEventListener("beforeprint", () => [...drawn.keys()].filter(due).forEach(draw));
})();
