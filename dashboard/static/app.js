// What htmx does not do for a live page: ask only for news, keep open steps in view, and jump to a step.

const isPoll = (event) => event.detail.ctx?.sourceElement?.id === "page";

function reveal(step) {
  for (let part = step; part; part = part.parentElement.closest("details")) part.open = true;
}

function goTo(step) {
  reveal(step);
  step.scrollIntoView();
  step.querySelector("summary").focus({ preventScroll: true });
}

document.addEventListener("htmx:config:request", (event) => {
  if (!isPoll(event)) return;
  // A redraw would take away text that is being selected, and a hidden tab needs none.
  const paused = document.body.classList.toggle("is-paused", !getSelection().isCollapsed);
  if (paused || document.hidden) return event.preventDefault();
  event.detail.ctx.request.headers["x-page-version"] = event.detail.ctx.sourceElement.dataset.version;
});

document.addEventListener("htmx:finally:request", (event) => {
  if (!isPoll(event) || event.detail.ctx.request.signal?.aborted) return;
  document.body.classList.toggle("is-offline", !(event.detail.ctx.response?.status < 400));
});

// A step that is being read can become part of a cycle, which starts folded and takes a line of its own.
let reading = [];
document.addEventListener("htmx:before:swap", (event) => {
  if (!isPoll(event)) return;
  const steps = document.querySelectorAll(".step[open]:not(.cycle:not([open]) *)");
  reading = [...steps].map((step) => ({ id: step.id, was: step.getBoundingClientRect() }));
});
document.addEventListener("htmx:before:settle", () => {
  const steps = reading.splice(0).map(({ id, was }) => ({ step: document.getElementById(id), was }));
  for (const { step } of steps) reveal(step);
  const seen = steps.find(({ step, was }) => step && was.bottom > 0 && was.top < innerHeight);
  if (seen) scrollBy(0, seen.step.getBoundingClientRect().top - seen.was.top);
});

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-step]");
  const step = link && document.getElementById(`step-${link.dataset.step}`);
  if (!step || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.replaceState(history.state, "", link.getAttribute("href"));
  goTo(step);
});

const linked = document.querySelector(".step[data-focus]");
if (linked) goTo(linked);
