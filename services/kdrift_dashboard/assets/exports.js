// Every figure as an SVG file, and what it draws as a CSV file. Both are made here, so a report has them too.
(() => {
  const NUMBERS = ["x", "y", "z", "base", "lowerfence", "q1", "median", "q3", "upperfence"];
  const LEGEND_PIXELS = 22;
  const LONGEST_NAME = 60;

  // The inverse of figures.plain and figures.hover.
  const unescaped = (text) =>
    text.replaceAll("<br>", "; ").replaceAll("&lt;", "<").replaceAll("&gt;", ">").replaceAll("&amp;", "&");

  // Text is quoted, and none can be taken for a formula. East Asian spreadsheets read the full-width signs too.
  function cell(value) {
    if (typeof value !== "string") return value ?? "";
    const formula = /^[=+\-@]/.test(value.normalize("NFKC").trimStart());
    return `"${formula ? "'" : ""}${value.replaceAll('"', '""')}"`;
  }

  // The marks of a trace, each as a function from an attribute to its value there.
  function marks(trace) {
    if (Array.isArray(trace.z?.[0])) {
      const place = (side, index) => trace[side]?.[index] ?? (trace[`${side}0`] ?? 0) + index * (trace[`d${side}`] ?? 1);
      return trace.z.flatMap((cells, row) =>
        cells.flatMap((z, column) => {
          const at = (values) => (values === "x" ? place("x", column) : values === "y" ? place("y", row) : values?.[row]?.[column]);
          return z === null ? [] : [at];
        }),
      );
    }
    return Array.from(trace.x ?? trace.y ?? Object.values(trace.meta?.columns ?? {})[0]?.places ?? [], (_, index) => (values) => {
      const list = typeof values === "string" ? trace[values] : values;
      return Array.isArray(list) ? list[index] : undefined;
    });
  }

  // A row for each mark. An axis gives its column a title and, through named_ticks, names in place of positions.
  function rows(trace, layout) {
    const axis = (side) => layout[(trace[`${side}axis`] ?? side).replace(side, `${side}axis`)] ?? {};
    const heading = (side) => axis(side).title?.text || axis(side).heading || layout[axis(side).matches?.replace(side, `${side}axis`)]?.title?.text;
    const titles = { x: heading("x"), y: heading("y"), z: trace.meta?.z ?? trace.colorbar?.title?.text };
    const tips = trace.hovertemplate?.replace(/<extra>.*/, "");
    return marks(trace).map((at) => {
      const row = { series: trace.meta?.series ?? trace.name };
      const values = { x: at("x"), y: at("y"), customdata: at(trace.customdata), hovertext: at(trace.hovertext) };
      for (const name of NUMBERS.slice(2)) values[name] = at(trace[name]);
      for (const side of ["x", "y"]) if (typeof values[side] === "number") values[side] = axis(side).names?.[values[side]] ?? values[side];
      for (const name of NUMBERS) row[titles[name] || name] = values[name];
      if (trace.meta?.customdata) row[trace.meta.customdata] = values.customdata;
      for (const [name, { names, places }] of Object.entries(trace.meta?.columns ?? {})) row[name] = names?.[at(places)] ?? at(places);
      for (const bars of [trace.error_x, trace.error_y].filter(Boolean)) {
        Object.assign(row, { "error below": at(bars.arrayminus ?? bars.array), "error above": at(bars.array) });
      }
      const filled = (_, name, index) => (index ? values[name]?.[index] : values[name]) ?? "";
      return { ...row, tooltip: tips?.replace(/%\{(\w+)(?:\[(\d+)\])?[^}]*\}/g, filled) ?? values.hovertext };
    });
  }

  function csv({ data, layout }) {
    // Rings and ribbons only point at what other traces hold.
    const all = data.filter((trace) => trace.name !== "selected" && trace.fill !== "toself" && trace.meta?.csv !== false).flatMap((trace) => rows(trace, layout));
    const used = new Set();
    for (const row of all) for (const name in row) if (row[name] != null) used.add(name);
    const columns = [...used].sort((one, other) => (one === "tooltip") - (other === "tooltip"));
    const lines = [columns, ...all.map((row) => columns.map((name) => row[name]))];
    const written = (value) => cell(typeof value === "string" ? unescaped(value) : value);
    // The mark at the start tells Excel that this is UTF-8.
    return new Blob(["\ufeff", lines.map((line) => `${line.map(written).join(",")}\n`).join("")], { type: "text/csv" });
  }

  // On the page the key to the colours stands beside the figure.
  function withLegend(data, layout) {
    if (!layout.key.length) return { data, layout };
    const entries = layout.key.map(([name, color]) => ({ name, x: [null], y: [null], mode: "markers", marker: { color, symbol: "square", size: 9 } }));
    const own = data.map((trace) => (layout.showlegend ? trace : { ...trace, showlegend: false }));
    const legend = { orientation: "h", x: 0, y: 1, yref: "container", yanchor: "top" };
    const margin = { ...layout.margin, t: layout.margin.t + LEGEND_PIXELS };
    return { data: [...own, ...entries], layout: { ...layout, showlegend: true, legend, margin, height: layout.height + LEGEND_PIXELS } };
  }

  async function svg({ data, layout }) {
    // The marks that dots.js paints on a canvas are Plotly's own here.
    const whole = data.map((trace) => (trace.marker ? { ...trace, marker: { ...trace.marker, maxdisplayed: 0 } } : trace));
    const figure = withLegend(whole, layout);
    const { width, height } = figure.layout;
    const image = await window.Plotly.toImage(figure, { format: "svg", width, height, imageDataOnly: true });
    return new Blob([image], { type: "image/svg+xml" });
  }

  // As downloads.file_name: hyphens, and letters and digits of any script.
  function fileName(holder) {
    const run = document.querySelector("#context h1")?.textContent ?? "";
    const subject = holder.closest(".panel")?.querySelector(".subject")?.textContent ?? "";
    const words = (text) => [...text].slice(0, LONGEST_NAME / 2).join("").match(/[\p{L}\p{M}\p{N}]+/gu) ?? [];
    return [run, subject, holder.dataset.graph.replace("graph-", "")].flatMap(words).join("-");
  }

  (window.kdrift ??= {}).downloadButtons = () => {
    const buttons = Object.assign(document.createElement("div"), { className: "exports" });
    for (const [make, title] of [[svg, "Download the figure as SVG"], [csv, "Download its data as CSV"]]) {
      const button = Object.assign(document.createElement("button"), { title, ariaLabel: title, type: "button" });
      button.dataset.format = make.name;
      button.addEventListener("click", async () => {
        const holder = buttons.parentElement;
        const href = URL.createObjectURL(await make(holder.firstElementChild));
        Object.assign(document.createElement("a"), { href, download: `${fileName(holder)}.${make.name}` }).click();
        setTimeout(() => URL.revokeObjectURL(href), 60_000);
      });
      buttons.append(button);
    }
    return buttons;
  };
})();
