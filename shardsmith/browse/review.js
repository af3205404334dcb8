// Corrections. A target is an element with `data-id`: an object, a finding or a suspect. Actions go to the current one.
const bar = document.getElementById("review");
if (bar) {
  const page = document.getElementById("sample"); // On a sample's page. The other pages are lists.
  const targets = [...document.querySelectorAll("main [data-id]")];
  const asking = document.getElementById("asking");
  const field = asking.querySelector("input");
  const asked = new URLSearchParams(location.search);
  const size = page && [page.dataset.width, page.dataset.height].map(Number);
  let current = null;
  let onAnswer = null;
  let onBox = null;
  let newBox = null; // It has been drawn, and waits for its class.
  let queue = Promise.resolve(); // Quick keys are carried out one after another, each on the target that is then current.

  const numbersIn = (text) => text.split(/[\s,]+/).filter(Boolean).map(Number);
  const rowOf = (index) => targets.find((one) => one.matches("tr") && one.dataset.object === index);
  const boxOf = (target) => (target?.dataset.box ?? rowOf(target?.dataset.object)?.dataset.box);

  function say(text, isFault = false) {
    Object.assign(document.getElementById("said"), { textContent: text, className: isFault ? "bad" : "" });
  }

  function outline(box) {
    const photo = mainViewer?.stage.querySelector(".photo");
    document.getElementById("outline")?.remove();
    if (!photo || !box) return;
    const [across, down] = [photo.width.baseVal.value / size[0], photo.height.baseVal.value / size[1]];
    const rectangle = document.createElementNS(photo.namespaceURI, "rect");
    const place = { id: "outline", x: box[0] * across, y: box[1] * down, width: (box[2] - box[0]) * across, height: (box[3] - box[1]) * down };
    for (const [name, value] of Object.entries(place)) rectangle.setAttribute(name, value);
    photo.parentNode.append(rectangle);
  }

  function choose(target, scrolls = true) {
    cancel(); // A question that is open was about the target before.
    current?.classList.remove("current");
    current = target ?? null;
    current?.classList.add("current");
    if (scrolls) current?.scrollIntoView({ block: "nearest" });
    if (!page) return;
    outline(boxOf(current) && numbersIn(boxOf(current)));
    keepInAddress("object", current?.dataset.object);
  }

  // Past the last target there is none, so that a quick key cannot hit that one again.
  function step(by) {
    const next = current ? targets[targets.indexOf(current) + by] : targets.at(by > 0 ? 0 : -1);
    const link = !next && document.querySelector(by > 0 ? "[rel=next]" : "[rel=prev]");
    choose(next);
    if (!link) return;
    remember("after", { message: document.getElementById("said").textContent });
    link.click();
    return leaving();
  }

  function ask(question, value, then, list) {
    asking.querySelector("span").textContent = question;
    list ? field.setAttribute("list", list) : field.removeAttribute("list");
    [asking.hidden, field.value, onAnswer] = [false, value, then];
    if (!onBox || matchMedia("(pointer: fine)").matches) field.select(); // A phone's keyboard would cover the picture.
  }

  function cancel() {
    [asking.hidden, onAnswer, onBox, newBox] = [true, null, null, null];
    field.blur();
    mainViewer?.stage.classList.remove("drawing");
  }

  function askForBox(value, then) {
    onBox = (box) => { cancel(); then(box); };
    mainViewer?.stage.classList.add("drawing");
    mainViewer?.stage.scrollIntoView({ block: "nearest" });
    ask("Drag a box on the picture, or type xmin, ymin, xmax, ymax:", value ?? "", (text) => then(numbersIn(text)));
  }

  async function send(decision) {
    const body = JSON.stringify({ version: document.body.dataset.version, ...decision });
    const reply = await fetch("/correct", { method: "POST", headers: { "Content-Type": "application/json" }, body }).catch(() => null);
    const answer = await reply?.json().catch(() => null);
    say(answer?.message ?? "That was not saved. Is shardsmith browse still running?", !reply?.ok);
    return reply?.ok ? answer : null;
  }

  // Keys that are pressed while the next page loads are for something that has not been seen, so they do nothing.
  function leaving() {
    return new Promise((resolve) => addEventListener("pageshow", resolve, { once: true }));
  }

  // A sample's page is loaded again, since the server draws its pending corrections.
  function reload(message, place, object) {
    remember("after", { message, place, object });
    location.reload();
    return leaving();
  }

  async function save(action, details = {}) {
    const { id = page?.dataset.sample, object, rule = "" } = current?.dataset ?? {};
    const index = object === undefined || action === "add" ? null : Number(object);
    if (!id) return say("Choose a picture first.", true);
    const answer = await send({ action, id, object: index, rule, ...details });
    if (!answer) return;
    const place = targets.indexOf(current);
    remember("undo", [...(recall("undo") ?? []), { line: answer.line, page: location.pathname, id, object }]);
    if (page) return reload(answer.message, action === "remove" && current.matches("tr") ? place : place + Number(action !== "note" && action !== "add"));
    const isOfImage = action === "exclude" || index === null;
    for (const target of targets.filter((one) => one.dataset.id === id && (isOfImage || one.dataset.object === object))) {
      const badge = Object.assign(document.createElement("span"), { className: `tag ${answer.state || "note"}`, textContent: `${answer.state || "note"}: ${answer.text}` });
      badge.dataset.line = answer.line;
      target.querySelector(".badges").append(badge);
    }
    if (action !== "note") return step(1);
  }

  async function undo(line) {
    const done = recall("undo") ?? [];
    const last = line ? { line } : done.at(-1);
    if (!last) return say("There is nothing to undo in this tab. A sample's page can undo each of its corrections.");
    const answer = await send({ action: "undo", line: last.line });
    remember("undo", done.filter((one, at) => at !== done.findLastIndex((other) => other.line === last.line)));
    if (!answer) return;
    const target = targets.find((one) => one.dataset.id === last.id && one.dataset.object === last.object);
    const badges = document.querySelectorAll(`[data-line="${last.line}"]`);
    if (page || !badges.length) return reload(answer.message, page ? undefined : targets.indexOf(target ?? current), page && last.object);
    badges.forEach((badge) => badge.remove());
    choose(target);
  }

  // Drawing takes the whole picture, so a list sends it to the sample's page.
  function open(action) {
    const address = new URL(current.querySelector("a").href);
    if (action) address.searchParams.set("do", action);
    location.assign(address);
  }

  function withClass(label) {
    const box = newBox;
    const action = box ? "add" : "relabel";
    cancel();
    return save(action, { label, box: box?.length ? box : null });
  }

  function askForClass(box) {
    const hasList = document.getElementById("classes");
    if (bar.querySelector("[data-action=relabel]")) {
      const name = box || hasList ? "" : rowOf(current?.dataset.object)?.dataset.name ?? "";
      ask(hasList ? "Its class:" : "The caption:", name, (label) => { newBox = box; return withClass(label); }, hasList && "classes");
    } else {
      newBox = box;
      say("Now choose its class.");
    }
  }

  const actions = {
    class: (button) => withClass(button.dataset.label),
    relabel: () => askForClass(null),
    suggested() {
      const { suggested, object, box } = current?.dataset ?? {};
      if (!suggested) return say("Choose a suspect for which the model has guessed a class.", true);
      return save(object === undefined ? "add" : "relabel", { label: suggested, box: object === undefined && box ? numbersIn(box) : null });
    },
    move() {
      if (current?.dataset.object === undefined) return say("Choose an object first.", true);
      page ? askForBox(boxOf(current), (box) => save("move", { box })) : open("move");
    },
    add() {
      if (bar.dataset.boxes === "false") return askForClass([]);
      page ? askForBox("", (box) => { outline(box); askForClass(box); }) : current && open("add");
    },
    remove: () => save("remove"),
    accept() {
      const { object, box } = current?.dataset ?? {};
      return save("accept", { box: object === undefined && box ? numbersIn(box) : null });
    },
    exclude: () => save("exclude"),
    note: () => ask("A note:", "", (note) => save("note", { note })),
    undo: () => undo(),
    next: () => step(1),
    previous: () => step(-1),
    open: () => current && open(),
  };
  const inTurn = (work) => { queue = queue.then(work).catch((error) => say(String(error), true)); };

  bar.addEventListener("click", ({ target }) => {
    const button = target.closest("[data-action]");
    if (button) inTurn(() => actions[button.dataset.action](button));
  });
  asking.addEventListener("submit", (event) => {
    const [then, text] = [onAnswer, field.value];
    event.preventDefault();
    cancel();
    inTurn(() => then(text));
  });
  asking.addEventListener("reset", () => choose(current, false));
  addEventListener("keydown", (event) => {
    if (event.key === "Escape") asking.reset();
    const button = [...bar.querySelectorAll("[data-key]")].find((one) => one.dataset.key === event.key.toLowerCase());
    if (!button || isTyping(event) || (event.repeat && !"jk".includes(event.key))) return;
    event.preventDefault();
    button.click();
  });
  document.querySelector("main").addEventListener("click", (event) => {
    const target = event.target.closest("[data-id]");
    if (event.target.dataset.undo) inTurn(() => undo(event.target.dataset.undo));
    if (!target) return;
    if (event.target.matches("img") && event.detail < 2 && !event.ctrlKey && !event.metaKey) event.preventDefault(); // A double click opens it.
    choose(target, false);
  });

  if (mainViewer) {
    let start = null;
    const pointAt = (event) => mainViewer.fractionsAt(event).map((one, axis) => Math.round(Math.min(Math.max(one, 0), 1) * size[axis]));
    const boxTo = (event) => [Math.min, Math.max].flatMap((edge) => pointAt(event).map((one, axis) => edge(one, start.point[axis])));
    const area = ([left, top, right, bottom]) => (right - left) * (bottom - top);
    mainViewer.stage.addEventListener("pointerdown", (event) => {
      start = { point: pointAt(event), x: event.clientX, y: event.clientY };
      if (onBox) mainViewer.stage.setPointerCapture(event.pointerId);
    });
    mainViewer.stage.addEventListener("pointermove", (event) => start && onBox && event.buttons && outline(boxTo(event)));
    mainViewer.stage.addEventListener("pointerup", (event) => {
      if (!start) return;
      const [box, isClick, then] = [boxTo(event), Math.hypot(event.clientX - start.x, event.clientY - start.y) < 4, onBox];
      start = null;
      if (then && !isClick) return inTurn(() => then(box));
      if (then || !isClick) return;
      const holds = ([left, top, right, bottom]) => left <= box[0] && box[0] <= right && top <= box[1] && box[1] <= bottom;
      const rows = targets.filter((one) => one.matches("tr[data-box]") && holds(numbersIn(one.dataset.box)));
      choose(rows.sort((one, other) => area(numbersIn(one.dataset.box)) - area(numbersIn(other.dataset.box)))[0], false);
    });
  }

  const after = recall("after");
  const named = page ? targets.find((one) => one.dataset.object === asked.get("object")) : targets.find((one) => `#${one.id}` === location.hash);
  const first = !page || targets.length === 1 || bar.dataset.boxes === "false" ? targets[0] : null;
  remember("after", null);
  const placed = after?.place === undefined ? named ?? first : targets[after.place] ?? (targets.length === 1 ? first : null);
  choose(after?.object ? rowOf(after.object) : placed, false);
  if (after) say(after.message);
  if (page && ["move", "add"].includes(asked.get("do"))) actions[asked.get("do")]();
  keepInAddress("do", "");
}
