"use strict";
const byId = (id) => document.getElementById(id);

// The address alone says what shows, as in #images?label=3&image=17, so Back, Forward and a reload all restore it.
const VIEW = "#images?";
const parseView = (hash) => new URLSearchParams(hash.startsWith(VIEW) ? hash.slice(VIEW.length) : "");
const currentView = () => parseView(location.hash);

function changeView(changes, { remember = false } = {}) {
  const view = currentView();
  for (const [key, value] of Object.entries(changes)) {
    if (value) view.set(key, value);
    else view.delete(key);
  }
  location[remember ? "assign" : "replace"](VIEW + view);
  dispatchEvent(new Event("viewchange"));
}

for (const event of ["hashchange", "pageshow"]) addEventListener(event, () => dispatchEvent(new Event("viewchange")));

// Returns all the cards, and a function that gives those that pass the filter.
function startGallery() {
  const PAGE = 12;
  const FILTERS = { status: "", label: "class ", answer: "answered as ", search: "id contains " };
  const [form, list, more, clear] = ["filters", "cards", "more", "clear"].map(byId);
  const cards = [...list.children];
  const ids = new Map(cards.map((card) => [card, card.querySelector("h3").textContent]));
  const inOrder = new Intl.Collator("en", { numeric: true }).compare;
  let [chosen, limit, shownFor] = [cards, PAGE, null];

  function fillMenus() {
    const menus = { status: new Map(), label: new Map(), answer: new Map() };
    const names = JSON.parse(list.dataset.classes);
    for (const card of cards) {
      const words = card.querySelectorAll(".status");
      card.dataset.status.split(" ").forEach((status, at) => menus.status.set(status, words[at].textContent));
      for (const key of ["label", "answer"]) {
        if (key in card.dataset) menus[key].set(card.dataset[key], names[card.dataset[key]] ?? card.dataset[key]);
      }
    }
    for (const [key, menu] of Object.entries(menus)) {
      const entries = key === "status" ? [...menu] : [...menu].sort((a, b) => inOrder(a[1], b[1]));
      for (const [value, text] of entries) form[key].add(new Option(text, value));
    }
    byId("answers").hidden = !menus.answer.size;
  }

  function setControls(view) {
    for (const control of form.elements) {
      const value = view.get(control.name) ?? "";
      if (control.value !== value) control.value = value;
      // A class whose images did not fit in this file is still named, over an empty gallery.
      if (control.value !== value) control.add(new Option(value, value, false, true));
    }
  }

  function matching() {
    const [status, label, answer, search] = Object.keys(FILTERS).map((key) => form[key].value);
    const wanted = search.trim().toLowerCase();
    return cards.filter((card) =>
      (!status || card.dataset.status.split(" ").includes(status)) &&
      (!label || card.dataset.label === label) &&
      (!answer || card.dataset.answer === answer) &&
      ids.get(card).toLowerCase().includes(wanted));
  }

  // "-key" sorts downwards. Cards without the key go last either way, and an id that is the one sought goes first.
  function sorted(found) {
    const key = form.sort.value.replace("-", "");
    const sign = key === form.sort.value ? 1 : -1;
    const rank = (card) => (isNaN(card.dataset[key]) ? Number.MAX_VALUE : sign * card.dataset[key]);
    const isSought = (card) => ids.get(card) === form.search.value.trim();
    found.sort(key === "id" ? (a, b) => inOrder(ids.get(a), ids.get(b)) : (a, b) => rank(a) - rank(b));
    return found.sort((a, b) => isSought(b) - isSought(a));
  }

  function draw() {
    list.replaceChildren(...chosen.slice(0, limit));
    const chosenText = (control) => control.selectedOptions?.[0].text ?? `“${control.value}”`;
    const filters = Object.entries(FILTERS).filter(([key]) => form[key].value);
    const named = filters.length ? `: ${filters.map(([key, words]) => words + chosenText(form[key])).join(", ")}` : "";
    const [showing, all] = [list.children.length, chosen.length].map((count) => count.toLocaleString("en"));
    const order = chosenText(form.sort).replace(/^./, (first) => first.toLowerCase());
    byId("shown").value = chosen.length ? `Showing ${showing} of ${all}${named}. Order: ${order}.` : `No image matches${named}.`;
    clear.hidden = !filters.length;
    more.hidden = limit >= chosen.length;
  }

  function follow() {
    const view = currentView();
    view.delete("image");
    setControls(view);
    if (`${view}` === shownFor) return;
    [chosen, limit, shownFor] = [sorted(matching()), PAGE, `${view}`];
    draw();
  }

  form.addEventListener("input", ({ target }) => changeView({ [target.name]: target.value }));
  form.addEventListener("submit", (event) => event.preventDefault());
  clear.addEventListener("click", () => {
    changeView(Object.fromEntries(Object.keys(FILTERS).map((key) => [key, ""])), { remember: true });
    form.status.focus();
  });
  more.addEventListener("click", () => {
    const firstNew = chosen[limit];
    limit *= 3;
    draw();
    firstNew.querySelector("a").focus({ preventScroll: true });
  });
  addEventListener("viewchange", follow);
  fillMenus();
  follow();
  list.classList.add("paged");
  return { cards, chosen: () => chosen };
}
