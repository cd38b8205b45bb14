// Paints a scatter trace with `meta.canvas` on a canvas, since thousands of SVG marks are slow and Plotly's WebGL
// compiles code from strings, which the Content-Security-Policy forbids. Plotly draws one mark of such a trace
// (`maxdisplayed`), and keeps hover, click, lasso and zoom for all of them.
(() => {
  // So small a dot may as well be a square, which is quicker to paint.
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
    const strength = (index) => opacity[index] ?? opacity;
    // What is selected lies on top.
    for (const index of [...trace.x.keys()].sort((a, b) => strength(a) - strength(b))) {
      pen.globalAlpha = strength(index);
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
    // Above the plot's ground, and below its labels, tooltip and lasso.
    plot.querySelector(".main-svg").after(canvas);
  }

  // The limit is not enumerable, so that a copy of the trace, such as the SVG download makes, has all its marks.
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
