// Changes an element to match new HTML, and touches only what differs. So focus, scrolling and figures survive.
(() => {
  // A <div> is told from its siblings by its first class. That of a row or a button may be its state.
  const kind = (node) => (node.nodeName === "DIV" ? `${node.id} ${node.dataset.graph ?? node.classList[0]}` : node.nodeName);

  function update(node, wanted) {
    if (node.nodeType === Node.TEXT_NODE) {
      if (node.data !== wanted.data) node.data = wanted.data;
      return;
    }
    for (const { name, value } of wanted.attributes) {
      if (node.getAttribute(name) !== value) node.setAttribute(name, value);
    }
    // What a figure holds is figures.js's.
    if (wanted.dataset.graph) return;
    for (const name of node.getAttributeNames()) if (!wanted.hasAttribute(name)) node.removeAttribute(name);
    const { value, checked } = wanted;
    fill(node, wanted);
    if (node.matches("input, select, textarea")) Object.assign(node, { value, checked });
  }

  function fill(parent, source) {
    let next = parent.firstChild;
    const dropUntil = (end) => {
      for (let node = next; node !== end; node = next) {
        next = node.nextSibling;
        node.remove();
      }
    };
    for (const wanted of [...source.childNodes]) {
      const sought = kind(wanted);
      let match = next;
      while (match && kind(match) !== sought) match = match.nextSibling;
      if (!match) {
        parent.insertBefore(wanted, next);
        wanted.querySelector?.("[autofocus]")?.focus();
        continue;
      }
      dropUntil(match);
      next = match.nextSibling;
      update(match, wanted);
    }
    dropUntil(null);
  }

  (window.kdrift ??= {}).morph = (element, html) =>
    fill(element, Object.assign(document.createElement("template"), { innerHTML: html }).content);
})();
