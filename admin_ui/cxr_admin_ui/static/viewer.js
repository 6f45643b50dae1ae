// Zoom, pan, window and heat on the page of a case.
"use strict";

const tools = document.querySelector(".tools");
if (tools) startViewer();

function startViewer() {
  const [stage, film, radiograph, heat] = [".stage", ".film", ".radiograph", ".heat"].map((name) =>
    document.querySelector(name),
  );
  const { zoom, level, width, invert, heat: opacity } = tools.elements;
  const pan = { x: 0, y: 0 };

  function draw() {
    const reach = (zoom.value - 1) / 2;
    const clamp = (value, side) => Math.max(-reach * side, Math.min(reach * side, value));
    pan.x = clamp(pan.x, film.offsetWidth);
    pan.y = clamp(pan.y, film.offsetHeight);
    film.style.transform = `translate(${pan.x}px, ${pan.y}px) scale(${zoom.value})`;
    const slope = (invert.checked ? -1 : 1) / width.value;
    for (const channel of document.querySelector("feComponentTransfer").children) {
      channel.setAttribute("slope", slope);
      channel.setAttribute("intercept", 0.5 - slope * level.value);
    }
    radiograph.classList.toggle("windowed", slope !== 1 || level.valueAsNumber !== 0.5);
    if (heat && radiograph.naturalWidth) heat.style.opacity = opacity.value;
  }

  function fit() {
    const shown = radiograph.naturalWidth > 0;
    film.hidden = tools.hidden = !shown;
    stage.querySelector(".empty").hidden = shown;
    film.style.setProperty("--aspect", radiograph.naturalWidth / radiograph.naturalHeight);
    draw();
  }

  /** Keep the point (x, y), measured from the middle of the stage, where it is. */
  function zoomBy(factor, x = 0, y = 0) {
    const before = zoom.valueAsNumber;
    zoom.value = before * factor;
    pan.x = x + ((pan.x - x) * zoom.value) / before;
    pan.y = y + ((pan.y - y) * zoom.value) / before;
    draw();
  }

  radiograph.onload = radiograph.onerror = fit;
  if (radiograph.complete) fit();
  tools.oninput = draw;
  tools.onreset = () => setTimeout(draw);
  stage.oncontextmenu = (event) => event.preventDefault();
  stage.onwheel = (event) => {
    event.preventDefault();
    const box = stage.getBoundingClientRect();
    const [x, y] = [event.x - box.x - box.width / 2, event.y - box.y - box.height / 2];
    zoomBy(event.deltaY < 0 ? 1.15 : 1 / 1.15, x, y);
  };
  stage.onpointerdown = (start) => {
    const from = { ...pan, level: level.valueAsNumber, width: width.valueAsNumber };
    stage.setPointerCapture(start.pointerId);
    stage.onpointermove = (event) => {
      const [x, y] = [event.x - start.x, event.y - start.y];
      if (start.button === 2) [width.value, level.value] = [from.width + x / 400, from.level + y / 400];
      else Object.assign(pan, { x: from.x + x, y: from.y + y });
      draw();
    };
  };
  stage.onlostpointercapture = () => (stage.onpointermove = null);

  const maps = all("[name=map]");
  for (const map of maps) map.onchange = () => (heat.src = map.value);
  // How a reviewer set the heat holds from one case to the next.
  if (opacity) opacity.value = sessionStorage.heat ?? opacity.value;
  addEventListener("pagehide", () => opacity && (sessionStorage.heat = opacity.value));
  draw();

  document.addEventListener("keydown", (event) => {
    if (!isShortcut(event)) return;
    const key = event.key.toLowerCase();
    if (key === "+" || key === "=") zoomBy(1.25);
    if (key === "-") zoomBy(0.8);
    if (key === "m") maps[(maps.findIndex((map) => map.checked) + 1) % maps.length]?.click();
    if (key === "h" && opacity) opacity.value = opacity.valueAsNumber ? 0 : opacity.defaultValue;
    draw();
  });
}
