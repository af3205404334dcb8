const form = document.getElementById("filter");
const viewer = document.getElementById("viewer");

function applyFilter() {
  const words = form.q.value.toLowerCase().split(/\s+/).filter(Boolean);
  const action = form.elements.action.value;
  let shown = 0;
  let isCut = false;
  for (const rule of document.querySelectorAll("[data-rule]")) {
    let matches = 0;
    for (const finding of rule.querySelectorAll(".finding")) {
      const text = `${rule.dataset.rule} ${rule.dataset.action} ${finding.dataset.search}`.toLowerCase();
      finding.hidden = !words.every((word) => text.includes(word));
      matches += !finding.hidden;
    }
    const isOtherAction = action !== "" && action !== rule.dataset.action;
    rule.hidden = (words.length > 0 && !matches) || isOtherAction;
    const list = rule.querySelector("details");
    list.dataset.wasOpen ??= list.open;
    list.open = words.length > 0 || list.dataset.wasOpen === "true";
    shown += !rule.hidden;
    isCut ||= "cut" in rule.dataset && !isOtherAction;
  }
  document.getElementById("nothing").hidden = shown > 0 || isCut;
  document.getElementById("cut").hidden = !(isCut && words.length > 0);
}

// The filter is kept in the address, so that Back and a reload bring it back.
function saveFilter() {
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  const address = new URL(location);
  address.search = query;
  try {
    history.replaceState(String(query), "", address);
  } catch {
    history.replaceState(String(query), ""); // Some browsers keep the address of a file as it is.
  }
}

function restoreFilter() {
  const query = new URLSearchParams(history.state ?? location.search);
  if (history.state === null && !location.search && form.q.value) return saveFilter();
  form.q.value = query.get("q") ?? "";
  form.elements.action.value = query.get("action") ?? "";
  applyFilter();
}

if (form) {
  form.addEventListener("input", () => { applyFilter(); saveFilter(); });
  form.addEventListener("submit", (event) => event.preventDefault());
  for (const name of ["pageshow", "popstate"]) addEventListener(name, restoreFilter);
}

document.addEventListener("click", (event) => {
  const frame = event.target.closest("button.frame");
  if (frame) {
    const picture = frame.querySelector("svg").cloneNode(true);
    viewer.querySelector("div").replaceChildren(picture);
    viewer.querySelector("p").textContent = picture.getAttribute("aria-label");
    viewer.showModal();
  } else if (event.target === viewer) {
    viewer.close();
  }
});
