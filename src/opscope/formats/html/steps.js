// The steps as stacked bars.

const PHASE_COLOURS = ["#e3b93c", "#4c86e8", "#f08a4b", "#9b72d9", "#e0608f", "#3bb3c3", "#8fa0b8"];
const isNotCounted = (bar) => bar.kind !== "" && bar.kind !== "slow";

function stepTitle(bar, { typical, slowest, count: stepCount }) {
  const remarks = stepCount > 1 ? [bar.at === typical && "typical", bar.at === slowest && "slowest", bar.kind, bar.stage] : [];
  return [`Step ${bar.step}`, ...remarks.filter(Boolean)].join(", ");
}

// Returns a function that marks the bar of a step as the chosen one.
function showSteps(section, steps, onChoice) {
  const { bars, phases } = steps;
  // A few long steps must not flatten all the others.
  const walls = bars.map((bar) => bar.wall).sort((a, b) => a - b);
  const tallestWhole = walls.findLast((wall) => wall <= 4 * walls[Math.floor((walls.length - 1) / 2)]);
  const top = Math.min(walls.at(-1), 1.25 * tallestWhole) || 1;
  const chart = add(section, "div", { className: "bars", role: "group", ariaLabel: "Steps. The arrow keys select a step, and Enter shows it on the timeline." });
  const heading = add(section, "p", { ariaLive: "polite" });
  const legend = add(section, "ul", { className: "legend" });
  let chosen = 0;

  const buttons = bars.map((bar, at) => {
    const title = `${stepTitle(bar, steps)}: ${time(bar.wall)}`;
    const button = add(chart, "button", { title, ariaLabel: title });
    button.onclick = () => {
      choose(at, true);
      navigate("Timeline");
    };
    button.classList.toggle("apart", isNotCounted(bar));
    button.classList.toggle("cut", bar.wall > top);
    bar.parts.forEach((us, part) => {
      const height = share(us, Math.max(top, bar.wall));
      Object.assign(add(button, "span").style, { height, background: PHASE_COLOURS[part] });
    });
    return button;
  });

  function choose(at, isByUser) {
    chosen = clamp(at, 0, bars.length - 1);
    const bar = bars[chosen];
    buttons.forEach((button, other) => {
      Object.assign(button, { ariaPressed: other === chosen, tabIndex: other === chosen ? 0 : -1 });
    });
    heading.textContent = buttons[chosen].title;
    legend.replaceChildren();
    phases.forEach((phase, part) => {
      const text = `${phase === "python" ? "other" : phase} ${time(bar.parts[part])} (${share(bar.parts[part], bar.wall)})`;
      if (bars.some((other) => other.parts[part])) addLegendEntry(legend, PHASE_COLOURS[part], text);
    });
    if (isByUser) {
      buttons[chosen].focus();
      onChoice(bar.at);
    }
  }

  onKeys(chart, {
    ArrowLeft: () => choose(chosen - 1, true),
    ArrowRight: () => choose(chosen + 1, true),
    Home: () => choose(0, true),
    End: () => choose(bars.length, true),
  });
  const sentences = ["Click a step to see it on the timeline.", `The top of the chart is at ${time(top)}.`];
  if (bars.some((bar) => bar.wall > top)) sentences.push("A bar that fades out at the top is longer than that.");
  if (bars.some(isNotCounted)) sentences.push("Pale steps are not counted in the findings.");
  if (bars.length < steps.count) sentences.push(`There are ${count(steps.count)} steps, so each bar shows the slowest of several.`);
  addFaint(section, sentences.join(" "));
  choose(bars.findIndex((bar) => bar.at === steps.typical), false);
  return (at) => choose(bars.findIndex((bar) => bar.at === at), false);
}
