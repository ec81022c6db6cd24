
function goTo(element) {
  element.tabIndex = -1;
  element.focus({ preventScroll: true });
  element.scrollIntoView();
}

// A link opens an image, sets the filter, or goes to a section. The last leaves the address, and so the filter, alone.
function startLinks(openImage) {
  document.addEventListener("click", (event) => {
    const row = event.target.closest(":is(.classes, .pairs, .kinds) tbody tr");
    const link = event.target.closest("a[href]") ?? row?.querySelector("a");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const hash = link.getAttribute("href");
    const view = parseView(hash);
    if (view.has("image")) return openImage(view.get("image"));
    if (!hash.startsWith(VIEW)) return goTo(byId(hash.slice(1)));
    changeView({ status: "", label: "", answer: "", search: "", ...Object.fromEntries(view) }, { remember: true });
    goTo(byId("images"));
  });
}

function startChart(plot) {
  const readings = JSON.parse(plot.dataset.readings);
  const [cursor, slots] = [plot.querySelector(".cursor"), plot.nextElementSibling.querySelectorAll("b")];
  let at = readings.length - 1;

  function read(index) {
    const [place, x, values] = readings[(at = Math.max(0, Math.min(index, readings.length - 1)))];
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, `${place}%`);
    [x, ...values].forEach((text, slot) => (slots[slot].textContent = text));
  }

  function readAtPointer({ clientX }) {
    const { left, width } = plot.querySelector("line").getBoundingClientRect();
    const gaps = readings.map(([place]) => Math.abs(left + (place * width) / 100 - clientX));
    read(gaps.lastIndexOf(Math.min(...gaps)));
  }

  for (const event of ["pointermove", "pointerdown"]) plot.addEventListener(event, readAtPointer);
  plot.addEventListener("keydown", (event) => {
    const index = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: Infinity }[event.key];
    if (index === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    read(index);
  });
}

function startCopying(button) {
  const command = button.closest(".command").querySelector("pre");
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(command.textContent);
      button.textContent = "Copied";
    } catch {
      // A page served over plain HTTP has no clipboard.
      getSelection().selectAllChildren(command);
      button.textContent = "Selected: now copy it";
    }
  });
  button.addEventListener("blur", () => (button.textContent = "Copy"));
}

// The print style unfolds tables too, but only in recent browsers.
addEventListener("beforeprint", () => {
  const folded = document.querySelectorAll("details:not([open])");
  for (const details of folded) details.open = true;
  addEventListener("afterprint", () => folded.forEach((details) => (details.open = false)), { once: true });
});

startLinks(byId("cards") && startViewer(startGallery()));
document.querySelectorAll(".plot").forEach(startChart);
document.querySelectorAll("[data-copy]").forEach(startCopying);
