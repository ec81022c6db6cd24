
// Shows one card large. Opening it is a step in the history, so Back closes it.
function startViewer(gallery) {
  const [dialog, flip, switches] = ["viewer", "flip", "switch"].map(byId);
  const picture = flip.firstElementChild;
  const copiesOf = (element) => [...element.cloneNode(true).childNodes];
  let [card, figures, showing, openedHere] = [null, [], 0, false];

  function showPicture(index) {
    const image = figures[(showing = index)].querySelector("img");
    [flip.hidden, byId("no-picture").hidden] = [!image, !!image];
    byId("compressed").hidden = !image || card.classList.contains("exact");
    if (image) [picture.src, picture.alt] = [image.src, image.alt];
    [...switches.children].forEach((button, at) => button.setAttribute("aria-pressed", at === index));
  }

  function switchFor(figure, index) {
    const button = Object.assign(document.createElement("button"), { type: "button", className: figure.className });
    button.append(...copiesOf(figure.querySelector("figcaption")));
    button.addEventListener("click", () => showPicture(index));
    return button;
  }

  function follow() {
    const key = currentView().get("image");
    const wanted = key && gallery.cards.find((one) => one.dataset.image === key);
    if (!wanted) {
      [card, openedHere] = [null, false];
      return dialog.close();
    }
    if (wanted === card) return;
    [card, figures] = [wanted, [...wanted.querySelectorAll("figure")]];
    dialog.classList.toggle("exact", card.classList.contains("exact"));
    byId("viewer-id").textContent = card.querySelector("h3").textContent;
    byId("viewer-line").replaceChildren(...copiesOf(card.querySelector("p")));
    byId("viewer-details").replaceChildren(...copiesOf(card.querySelector("dl")));
    switches.replaceChildren(...figures.map(switchFor));
    showPicture(Math.min(1, figures.length - 1));
    if (!dialog.open) dialog.showModal();
    if (!document.activeElement.closest("dialog button:not([hidden])")) byId("close").focus();
  }

  function step(by) {
    const chosen = gallery.chosen();
    const next = chosen.at((chosen.indexOf(card) + by) % chosen.length);
    if (next) changeView({ image: next.dataset.image });
  }

  function close() {
    if (openedHere) history.back();
    else changeView({ image: "" });
    openedHere = false;
  }

  // Between the two pictures that the card itself shows: the change has its own button.
  const flippable = () => figures.filter((figure) => !figure.classList.contains("extra")).length;
  flip.addEventListener("click", () => showPicture(showing + 1 < flippable() ? showing + 1 : 0));
  byId("previous").addEventListener("click", () => step(-1));
  byId("next").addEventListener("click", () => step(1));
  byId("close").addEventListener("click", close);
  dialog.addEventListener("click", ({ target }) => target === dialog && close());
  dialog.addEventListener("close", () => card && !dialog.open && close());
  dialog.addEventListener("keydown", (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (by && !event.altKey && !event.metaKey) step(by);
  });
  addEventListener("viewchange", follow);
  follow();
  return (key) => {
    changeView({ image: key }, { remember: true });
    openedHere = true;
  };
}
