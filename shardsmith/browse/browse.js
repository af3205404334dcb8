const remembered = (name) => `shardsmith ${document.body.dataset.version} ${name}`;
const recall = (name) => JSON.parse(sessionStorage.getItem(remembered(name)));
const remember = (name, value) => sessionStorage.setItem(remembered(name), JSON.stringify(value));
const isTyping = (event) => event.altKey || event.ctrlKey || event.metaKey || event.target.matches("select, .filters *, input:not([type=checkbox])");

function keepInAddress(name, value) {
  const address = new URL(location);
  value ? address.searchParams.set(name, value) : address.searchParams.delete(name);
  if (address.href !== location.href) history.replaceState(null, "", address);
}

// The cookie has the token by now. Without it, the address can be shown or copied safely.
if (new URLSearchParams(location.search).has("token")) keepInAddress("token", "");

// A filter applies itself, leaves its empty fields out of the address, and has the focus again on the next page.
for (const form of document.querySelectorAll(".filters")) {
  let isByKeyboard = false; // There, the arrows and the space bar choose, and Enter applies.
  const apply = (field) => {
    remember("focus", [field.name, field.type === "checkbox" ? field.value : null]);
    delete field.dataset.changed; // Or the release of Enter would send the form again.
    form.requestSubmit();
  };
  form.addEventListener("pointerdown", () => { isByKeyboard = false; });
  form.addEventListener("keydown", (event) => {
    const { key, target } = event;
    const list = target.closest("details");
    isByKeyboard = true;
    if (key === "Enter" && target.matches("select, [type=checkbox]")) {
      event.preventDefault();
      if (list && ![...list.querySelectorAll("input")].some((box) => box.checked !== box.defaultChecked)) target.checked = !target.checked;
      apply(target);
    } else if (list && key === "Escape") {
      list.open = false;
      list.firstElementChild.focus();
    } else if (list && (key === "ArrowDown" || key === "ArrowUp")) {
      event.preventDefault();
      list.open = true;
      const boxes = [...list.querySelectorAll("input")];
      boxes[boxes.indexOf(target) + (key === "ArrowDown" ? 1 : -1)]?.focus();
    }
  });
  // The browser's own open list takes Enter for itself, and tells of it only by the change and the key's release.
  form.addEventListener("keyup", ({ key, target }) => {
    if (key === "Enter" && target.matches("select") && !target.selectedOptions[0].defaultSelected && target.dataset.changed) apply(target);
  });
  form.addEventListener("change", ({ target }) => {
    target.dataset.changed = "true";
    if (target.matches("select, [type=checkbox]") && !isByKeyboard) apply(target);
  });
  form.addEventListener("formdata", ({ formData }) => {
    for (const [name, value] of [...formData]) if (!value) formData.delete(name);
  });
  addEventListener("pageshow", () => {
    form.reset(); // After Back, it would show the choice that led away.
    const [name, value] = recall("focus") ?? [];
    const field = [...form.elements].find((one) => one.name === name && (value === null || one.value === value));
    remember("focus", null);
    field?.closest("details")?.setAttribute("open", "");
    field?.focus();
  });
  addEventListener("click", ({ target }) => {
    for (const list of form.querySelectorAll("details[open]")) list.open = list.contains(target);
  });
}

// A selection lasts across pages and filters, for as long as the tab does. Each of its entries may have a note.
const selection = document.getElementById("selection");
if (selection) {
  const note = selection.querySelector("[type=text]");
  const read = () => recall("selection") ?? [];
  const show = (chosen) => {
    remember("selection", chosen);
    for (const box of document.querySelectorAll(".pick")) box.checked = chosen.some(([, value]) => value === box.value);
    selection.hidden = !chosen.length;
    selection.querySelector("b").textContent = chosen.length;
    note.value = chosen.at(-1)?.[2] ?? "";
  };
  addEventListener("change", ({ target }) => {
    if (!target.matches(".pick")) return;
    const others = read().filter(([, value]) => value !== target.value);
    show(target.checked ? [...others, [target.name, target.value, ""]] : others);
  });
  note.addEventListener("input", () => remember("selection", [...read().slice(0, -1), [...read().at(-1).slice(0, 2), note.value]]));
  note.addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    note.blur();
  });
  selection.addEventListener("reset", () => show([]));
  selection.addEventListener("formdata", ({ formData }) => {
    for (const name of ["id", "object"]) formData.delete(name);
    for (const [name, value, text] of read()) {
      formData.append(name, value);
      if (text) formData.append(`note ${value}`, text);
    }
  });
  addEventListener("pageshow", () => show(read()));
}

async function lookForNewBuild() {
  const reply = document.hidden ? null : await fetch("/newer").catch(() => null);
  if (!reply?.ok) return;
  const { version, status } = await reply.json();
  const notice = document.getElementById("newer");
  notice.hidden = version === document.body.dataset.version;
  notice.querySelector("span").textContent = `Build ${version} was ${status} since this one was opened.`;
  notice.querySelector("a").search = new URLSearchParams({ version, back: location.pathname + location.search });
}
setInterval(lookForNewBuild, 10_000);
addEventListener("focus", lookForNewBuild);

addEventListener("keydown", (event) => {
  if (isTyping(event) || event.defaultPrevented) return;
  const link = document.querySelector({ ArrowLeft: "[rel=prev]", ArrowRight: "[rel=next]" }[event.key] ?? "nothing");
  if (link && !event.target.matches(".scroll")) link.click();
  if (event.key === "/" && document.querySelector("[type=search]")) {
    event.preventDefault();
    document.querySelector("[type=search]").focus();
  }
});

