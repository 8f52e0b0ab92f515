// The findings of `opscope explain`. Each opens in place to show its evidence.

// The table that says more about a cause, if there is one.
const TABLE_OF_CAUSE = {
  straggler: "ranks",
  imbalance: "ranks",
  host_sync: "idle",
  launch_bound: "idle",
  idle_device: "idle",
  exposed_communication: "devices",
  hang: "threads",
  out_of_memory: "live",
};

function addSource(parent, { file, line, firstLine, lines }) {
  const remedy = "If it is unchanged, make the report in the folder in which the job ran.";
  if (!lines.length) return addFaint(parent, `The lines of ${file} are not shown, because that file was not at hand or had changed. ${remedy}`);
  const box = add(parent, "pre", { className: "source", tabIndex: 0, role: "group", ariaLabel: `${file}, around line ${line}` });
  lines.forEach((text, at) => {
    add(box, firstLine + at === line ? "mark" : "span", text || " ").dataset.line = firstLine + at;
  });
}

function addGrowth(parent, growth) {
  const [[from], [to, most]] = [growth[0], growth.at(-1)];
  const text = `From ${time(from)} to ${time(to)}, the leak grows to ${size(most)}.`;
  const canvas = add(parent, "canvas", { width: 1200, height: 180, role: "img", ariaLabel: text });
  const pen = canvas.getContext("2d");
  pen.moveTo(0, canvas.height);
  for (const [us, bytes] of growth) pen.lineTo((canvas.width * (us - from)) / (to - from || 1), canvas.height * (1 - bytes / most));
  pen.lineTo(canvas.width, canvas.height);
  pen.fillStyle = themeColour("alarm");
  pen.fill();
  addFaint(parent, text);
}

function addLinks(parent, finding) {
  const links = add(parent, "div", { className: "controls" });
  const profile = data.profiles.find(({ position }) => position === finding.file);
  const details = profile?.details;
  const link = (text, target, act) => addButton(links, text, () => navigate(target, profile, act));
  const bar = details?.steps.bars.find(({ at }) => at === finding.step);
  if (bar && details.timeline.slices.length) {
    link(`Show it in step ${bar.step}`, "Timeline", (timeline) => timeline.showFinding(finding));
  }
  if (finding.growth.length && details?.memory.some(({ times }) => times.length)) {
    link("Show it in the memory", "Memory", (chart) => chart.markLeak(finding.growth));
  }
  const tables = [...data.tables, ...(details?.tables ?? [])];
  const table = tables.find(({ name, rowCount }) => name === TABLE_OF_CAUSE[finding.cause] && rowCount);
  if (table) link(`Go to ${table.title}`, table.name);
}

function addEvidence(parent, finding) {
  for (const table of finding.tables) addPlainTable(parent, table);
  if (finding.growth.length > 1) addGrowth(parent, finding.growth);
  if (finding.source) addSource(parent, finding.source);
  addLinks(parent, finding);
}

function showFindings(section, { listed, whenEmpty, ending, hints }) {
  if (ending) add(section, "p", { className: "warning", textContent: ending });
  const list = listed.length ? add(section, "ol", { className: "findings" }) : add(section, "p", whenEmpty);
  for (const finding of listed) {
    const item = add(list, "li");
    const heading = add(item, "p");
    add(heading, "strong", finding.cause);
    if (finding.share) add(heading, "meter", { value: finding.share, ariaHidden: "true" });
    heading.append(finding.shareInWords, " ");
    add(add(item, "p"), "code", finding.where);
    if (finding.detail) add(item, "p", finding.detail);
    add(item, "p", finding.advice);
    const fold = add(item, "details", { open: finding === listed[0] });
    add(fold, "summary", "Evidence");
    addEvidence(add(fold, "div", { className: "evidence" }), finding);
  }
  for (const hint of hints) addFaint(section, `Hint: ${hint}`);
}
