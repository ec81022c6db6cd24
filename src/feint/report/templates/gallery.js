"use strict";
{
  const PAGE = 12;
  const [list, status, label, sort, shown, more] =
    ["cards", "status", "label", "sort", "shown", "more"].map((id) => document.getElementById(id));
  const cards = [...list.children];
  let limit = PAGE;

  const matches = ({ dataset }) =>
    (!status.value || dataset.status === status.value) && (!label.value || dataset.label === label.value);

  // "-key" sorts downwards. Cards without the key go last either way.
  function sorted(chosen) {
    const key = sort.value.replace("-", "");
    if (key === "status") return chosen.sort((a, b) => a.dataset.status.localeCompare(b.dataset.status));
    const sign = key === sort.value ? 1 : -1;
    const rank = (card) => (isNaN(card.dataset[key]) ? Number.MAX_VALUE : sign * card.dataset[key]);
    return key ? chosen.sort((a, b) => rank(a) - rank(b)) : chosen;
  }

  function show() {
    const chosen = sorted(cards.filter(matches));
    list.replaceChildren(...chosen.slice(0, limit));
    const counts = [list.children.length, chosen.length].map((count) => count.toLocaleString("en"));
    shown.value = chosen.length ? `Showing ${counts[0]} of ${counts[1]}.` : "No image matches.";
    more.hidden = limit >= chosen.length;
  }

  for (const control of [status, label, sort]) {
    control.addEventListener("change", () => {
      limit = PAGE;
      show();
    });
  }
  more.addEventListener("click", () => {
    limit *= 3;
    show();
  });
  show();
  list.classList.add("paged");
}
