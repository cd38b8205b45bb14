// Paints a scatter trace that has `meta.canvas` on a 2D canvas, because thousands of SVG marks are slow. Plotly's own
// WebGL traces cannot be used: they compile code from strings, which the content security policy forbids.
// Plotly is told to draw only one mark of the trace (`maxdisplayed`), but still handles hover, click, lasso and zoom.
(() => {
  // Dots up to this size are painted as squares, which look the same and are faster.
  const SQUARE_PIXELS = 3;
  const dots = ({ data }) => data?.find(({ meta }) => meta?.canvas);

  function paint(plot) {
    plot.querySelector("canvas.dots")?.remove();
    const trace = dots(plot);
    if (!trace) return;
    const { xaxis, yaxis } = plot._fullLayout;
    const canvas = Object.assign(document.createElement("canvas"), {
      className: "dots",
      width: xaxis._length * devicePixelRatio,
      height: yaxis._length * devicePixelRatio,
    });
    canvas.style.cssText = `left:${xaxis._offset}px;top:${yaxis._offset}px;width:${xaxis._length}px`;
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { strokeStyle: plot.layout.plot_bgcolor, lineWidth: 0.5 });
    const { color, colorscale, opacity, size } = trace.marker;
    const opacityOf = (index) => opacity[index] ?? opacity;
    // Paint the most opaque dots last, so that the selected ones lie on top.
    for (const index of [...trace.x.keys()].sort((a, b) => opacityOf(a) - opacityOf(b))) {
      pen.globalAlpha = opacityOf(index);
      pen.fillStyle = colorscale[color[index]][1];
      const [x, y] = [xaxis.l2p(trace.x[index]), yaxis.l2p(trace.y[index])];
      if (size <= SQUARE_PIXELS) {
        pen.fillRect(x - size / 2, y - size / 2, size, size);
        continue;
      }
      pen.beginPath();
      pen.arc(x, y, size / 2, 0, 2 * Math.PI);
      pen.fill();
      pen.stroke();
    }
    // Put the canvas above the plot's background, and below its labels, tooltip and lasso.
    plot.querySelector(".main-svg").after(canvas);
  }

  // `maxdisplayed` is not enumerable, so a copy of the trace, such as the one for the SVG download, shows every mark.
  document.addEventListener("kdrift:drawing", ({ detail: figure }) => {
    const trace = dots(figure);
    if (trace) Object.defineProperty(trace.marker, "maxdisplayed", { value: 1 });
  });

  const watched = new WeakSet();
  document.addEventListener("kdrift:drawn", ({ detail: plot }) => {
    if (!plot.on || !dots(plot) || watched.has(plot)) return;
    watched.add(plot);
    for (const event of ["plotly_afterplot", "plotly_relayouting"]) plot.on(event, () => paint(plot));
    paint(plot);
  });
})();
