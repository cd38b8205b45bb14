// Paints a scatter trace with `meta: "dots"` on a canvas, since thousands of SVG marks are slow and Plotly's WebGL
// compiles code from strings, which the Content-Security-Policy forbids. Plotly draws one mark of such a trace
// (`maxdisplayed`), and keeps hover, click, lasso and zoom for all of them.
(() => {
  function paint(plot) {
    plot.querySelector("canvas.dots")?.remove();
    const trace = plot.data?.find(({ meta }) => meta === "dots");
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
    const { color, colorscale, opacity, size } = trace.marker;
    const strength = (index) => opacity[index] ?? opacity;
    // What is selected lies on top.
    for (const index of [...trace.x.keys()].sort((a, b) => strength(a) - strength(b))) {
      pen.globalAlpha = strength(index);
      pen.fillStyle = colorscale[color[index]][1];
      pen.beginPath();
      pen.arc(xaxis.l2p(trace.x[index]), yaxis.l2p(trace.y[index]), size / 2, 0, 2 * Math.PI);
      pen.fill();
    }
    // Above the plot's ground, and below its labels, tooltip and lasso.
    plot.querySelector(".main-svg").after(canvas);
  }

  const watched = new WeakSet();
  new MutationObserver(() => {
    const plot = document.querySelector("#graph-embedding .js-plotly-plot");
    if (!plot?.on || watched.has(plot.on)) return;
    watched.add(plot.on);
    let frame;
    const repaint = () => {
      cancelAnimationFrame(frame);
      frame = requestAnimationFrame(() => plot.isConnected && paint(plot));
    };
    plot.on("plotly_afterplot", repaint);
    plot.on("plotly_relayouting", repaint);
    repaint();
  }).observe(document.body, { subtree: true, childList: true });
})();
