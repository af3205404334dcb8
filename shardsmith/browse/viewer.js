// A picture with zoom and layers. The main one keeps its zoom, its centre and its hidden layers in the address.
class Viewer {
  constructor(element) {
    this.stage = element.querySelector(".stage");
    this.layers = element.querySelector(".layers");
    this.zoom = 1;
    this.isMain = this.stage.id === "stage";
    if (this.isMain) this.restore(new URLSearchParams(location.search));
    this.layers.addEventListener("change", () => this.showLayers());
    this.layers.addEventListener("click", ({ target }) => {
      const full = this.zoom * this.stage.dataset.width / this.picture.width;
      const wanted = { in: this.zoom * 1.5, out: this.zoom / 1.5, fit: 1, full }[target.dataset.zoom];
      if (wanted) this.zoomTo(wanted);
    });
    this.stage.addEventListener("wheel", (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      this.zoomTo(this.zoom * Math.exp(-event.deltaY / 300), event);
    }, { passive: false });
    this.stage.addEventListener("dblclick", (event) => this.zoomTo(this.zoom > 1 ? 1 : 4, event));
    this.stage.addEventListener("pointermove", (event) => {
      const isDragged = event.buttons === 1 && event.pointerType === "mouse" && !this.stage.classList.contains("drawing");
      if (isDragged) this.stage.scrollBy(-event.movementX, -event.movementY);
    });
    this.stage.addEventListener("scroll", () => { // Browsers limit how often the address may change.
      clearTimeout(this.timer);
      this.timer = setTimeout(() => this.keep(), 100);
    });
  }

  get picture() {
    return this.stage.querySelector(".photo").getBoundingClientRect();
  }

  get middle() {
    const frame = this.stage.getBoundingClientRect();
    return { clientX: frame.left + this.stage.clientWidth / 2, clientY: frame.top + this.stage.clientHeight / 2 };
  }

  fractionsAt({ clientX, clientY }) {
    const { left, top, width, height } = this.picture;
    return [(clientX - left) / width, (clientY - top) / height];
  }

  bringTo([x, y], { clientX, clientY } = this.middle) {
    const { left, top, width, height } = this.picture;
    this.stage.scrollBy(left + x * width - clientX, top + y * height - clientY);
  }

  zoomTo(wanted, pointer) {
    const spot = this.fractionsAt(pointer ?? this.middle);
    this.zoom = Math.min(Math.max(wanted, 0.1), 64);
    this.stage.style.setProperty("--zoom", this.zoom);
    this.stage.classList.toggle("zoomed", this.zoom > 2);
    this.bringTo(spot, pointer);
    this.keep();
  }

  get hidden() {
    return [...this.layers.querySelectorAll("input:not(:checked)")].map((box) => box.dataset.layer);
  }

  showLayers() {
    const hidden = this.hidden;
    for (const part of this.stage.querySelectorAll("[data-class], .box, .corners, .points")) {
      part.style.display = hidden.includes(part.dataset.class) || hidden.includes(part.classList[0]) ? "none" : "";
    }
    this.keep();
  }

  keep() {
    if (!this.isMain) return;
    keepInAddress("hide", this.hidden.join());
    keepInAddress("zoom", this.zoom === 1 ? "" : this.zoom.toFixed(2));
    keepInAddress("at", this.zoom > 1 ? this.fractionsAt(this.middle).map((one) => one.toFixed(4)).join() : "");
  }

  restore(asked) {
    for (const box of this.layers.querySelectorAll("input")) box.checked = !(asked.get("hide") ?? "").split(",").includes(box.dataset.layer);
    this.showLayers();
    this.zoomTo(Number(asked.get("zoom")) || 1);
    const spot = (asked.get("at") ?? "").split(",").map(Number);
    if (spot.length === 2 && spot.every(Number.isFinite)) this.bringTo(spot);
    this.keep();
  }
}

const viewers = [...document.querySelectorAll(".viewer:has(.layers)")].map((element) => new Viewer(element));
const mainViewer = viewers.find((one) => one.isMain);

// This comes before the keys of the page, so that the arrows move a zoomed picture and do not leave it.
addEventListener("keydown", (event) => {
  const viewer = viewers.find((one) => one.stage.parentElement.contains(event.target)) ?? mainViewer;
  if (!viewer || isTyping(event) || event.target.matches(".scroll")) return;
  const step = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
  if (step && viewer.zoom > 1) {
    event.preventDefault();
    viewer.stage.scrollBy(60 * step[0], 60 * step[1]);
  }
  if ("+=-0".includes(event.key)) viewer.zoomTo({ "-": viewer.zoom / 1.5, 0: 1 }[event.key] ?? viewer.zoom * 1.5);
}, { capture: true });

