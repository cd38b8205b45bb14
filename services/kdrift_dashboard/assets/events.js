// Turns clicks, menus, forms and lassos into the events that events.py handles. It holds no selection of its own.
(() => {
  const set = (id, props) => window.dash_clientside.set_props(id, props);

  // Each event builds on the one before, so it waits for that one's reply, unless the reply seems lost.
  const PATIENCE_MILLISECONDS = 10_000;
  const queue = [];
  let patience;
  function sendNext() {
    clearTimeout(patience);
    patience = queue.length ? setTimeout(sendNext, PATIENCE_MILLISECONDS) : null;
    if (!patience) return;
    document.querySelector("main").ariaBusy = "true";
    set("event", { data: { ...queue.shift(), at: Date.now() } });
  }
  function send(event) {
    // A key that is held down needs only its latest choice.
    const keys = ({ kind, changes }) => kind === "choose" && changes && Object.keys(changes).join();
    if (queue.length && keys(event) && keys(event) === keys(queue.at(-1))) queue.pop();
    queue.push(event);
    if (!patience) sendNext();
  }
  document.addEventListener("kdrift:replied", sendNext);
  document.addEventListener("kdrift:theme", ({ detail }) => set("theme", { data: detail }));

  // A link within the dashboard needs no new page, unless it is opened in another tab or window.
  document.addEventListener("click", (click) => {
    const link = click.target.closest("a[data-link]");
    if (!link || click.ctrlKey || click.metaKey || click.shiftKey || click.altKey) return;
    click.preventDefault();
    set("url", { search: link.search });
    scrollTo(0, 0);
  });

  // An event that carries a question waits for its answer.
  let waiting;
  const dialog = () => document.getElementById("confirm");
  function ask(event, verb) {
    waiting = event;
    document.getElementById("question").textContent = event.question;
    document.getElementById("yes").textContent = `Yes, ${verb.toLowerCase()}`;
    dialog().showModal();
  }

  document.addEventListener("click", ({ target }) => {
    if (target.id === "yes") send(waiting);
    if (target.id === "yes" || target.id === "no") return dialog().close();
    const source = target.closest("[data-event]");
    if (!source) return;
    const event = JSON.parse(source.dataset.event);
    if (event.question) ask(event, source.textContent);
    else send(event);
  });
  document.addEventListener("submit", (submission) => {
    const form = submission.target;
    if (!form.dataset.submit) return;
    submission.preventDefault();
    send({ ...JSON.parse(form.dataset.submit), fields: Object.fromEntries(new FormData(form)) });
  });
  document.addEventListener("change", ({ target }) => {
    if (target.dataset.key) send({ kind: "choose", changes: { [target.dataset.key]: target.value } });
  });

  // An idle page does not poll, so it looks for new stages whenever the viewer comes back to it.
  window.addEventListener("focus", () => {
    if (document.getElementById("grid")) set("nudge", { data: Date.now() });
  });

  const listening = new WeakSet();
  document.addEventListener("kdrift:drawn", ({ detail: plot }) => {
    if (!plot.on || listening.has(plot)) return;
    listening.add(plot);
    const pick = (marks) => {
      const points = marks.map(({ customdata, pointNumber }) =>
        Array.isArray(pointNumber) ? { cell: pointNumber } : { custom: customdata },
      );
      send({ kind: "pick", target: plot.closest("[data-view]").dataset.view, points });
    };
    plot.on("plotly_relayout", (changes) => {
      if (!Object.keys(changes).some((name) => name.includes("range"))) return;
      plot.parentElement.dispatchEvent(new CustomEvent("kdrift:zoomed", { bubbles: true }));
    });
    plot.on("plotly_click", (event) => pick(event.points.slice(0, 1)));
    plot.on("plotly_selected", (event) => {
      if (!event?.lassoPoints) return;
      pick(event.points);
      // From here on the selection is the URL's, and comes back as the marks' opacity.
      setTimeout(() => window.Plotly.update(plot, { selectedpoints: null }, { selections: [] }));
    });
  });
})();
