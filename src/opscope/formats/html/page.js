// Puts the views together: first those of the whole job, then those of the chosen profile.

const VIEWS = ["Steps", "Timeline", "Devices", "Flame graph", "Ops", "Python", "Modules", "Memory"];
const byId = (id) => document.getElementById(id);
const viewId = (title) => title.toLowerCase().replaceAll(" ", "-");
const isJob = data.profiles.length > 1;
// The targets that a finding can lead to, by a table's name or a view's title. Each has an element, and may have a search.
const targets = new Map();

function addView(parent, title) {
  const section = add(parent, "section", { id: viewId(title), tabIndex: -1 });
  add(section, "h2", title);
  targets.set(title, { element: section });
  return section;
}

function addTables(section, tables) {
  for (const table of tables.filter(({ rowCount }) => rowCount)) {
    const shown = new Table(section, table, table.title !== section.firstChild.textContent);
    const find = (text) => table.rows.some((row) => row.texts.includes(text)) && (shown.find(text), true);
    targets.set(table.name, { element: shown.scroller, find });
  }
  if (section.children.length === 1 && tables.length) addFaint(section, tables[0].whenEmpty || "There are no rows.");
}

function addCharts(sections, profile) {
  const { steps, timeline, flames, memory, lacking } = profile.details;
  const markStep = showSteps(sections.Steps, steps, (bar) => shown?.showStep(bar));
  const shown = timeline.slices.length ? new Timeline(sections.Timeline, timeline, steps, markStep) : null;
  if (shown) targets.get("Timeline").find = (text) => shown.findLongest(text);
  else addFaint(sections.Timeline, "No events were recorded.");

  const flame = new FlameGraph(sections["Flame graph"], flames);
  targets.get("Flame graph").find = (text) => flame.find(text);
  if (lacking.Python) addFaint(sections["Flame graph"], `Python functions are not shown. ${lacking.Python}`);

  for (const device of memory.filter(({ times }) => times.length)) new MemoryChart(sections.Memory, device);
  if (!memory.some(({ owners }) => owners.length)) {
    const options = "profile_memory=True, record_shapes=True and with_stack=True, or opscope run --all";
    const saved = profile.isFromJson ? " It also needs a saved profile, not a Chrome trace." : "";
    addFaint(sections.Memory, `Memory by role and module needs ${options}.${saved}`);
  }
}

function showProfile(profile) {
  const box = byId("profile");
  for (const [name, { element }] of targets) if (box.contains(element)) targets.delete(name);
  box.replaceChildren();
  byId("facts").replaceChildren();
  for (const [term, value] of Object.entries(profile.facts)) {
    const pair = add(byId("facts"), "div");
    add(pair, "dt", term);
    add(pair, "dd", value);
  }
  if (!profile.details) {
    add(addView(box, "Details"), "p", `This report has too many profiles to show them all. Make a report of ${profile.file} alone.`);
  } else {
    const { tables, lacking } = profile.details;
    const titles = [...new Set([...VIEWS, ...tables.map((table) => table.view)])];
    const sections = Object.fromEntries(titles.map((title) => [title, addView(box, title)]));
    addCharts(sections, profile);
    for (const title of titles) {
      addTables(sections[title], tables.filter((table) => table.view === title));
      if (lacking[title]) addFaint(sections[title], lacking[title]);
    }
  }
  const nav = document.querySelector("nav");
  nav.replaceChildren();
  for (const section of document.querySelectorAll("section")) {
    add(nav, "a", { href: `#${section.id}`, textContent: section.firstChild.textContent });
  }
}

function goTo(element) {
  (element.closest(".table") ?? element).scrollIntoView();
  element.focus({ preventScroll: true });
}

function goToEvidence(rank, candidates) {
  const at = data.profiles.findIndex((profile) => profile.rank === rank);
  if (isJob && at >= 0 && at !== chooser.selectedIndex) showProfile(data.profiles[(chooser.selectedIndex = at)]);
  const best = candidates.find(([name, text]) => targets.has(name) && (!text || targets.get(name).find?.(text)));
  goTo(targets.get(best?.[0] ?? "Steps")?.element ?? byId("details"));
}

function profileTitle({ rank, file, isStraggler }) {
  const hasTwin = data.profiles.length <= 1000 && data.profiles.filter((other) => other.rank === rank).length > 1;
  if (rank === null) return file;
  return `Rank ${rank}${isStraggler ? ", the straggler" : ""}${hasTwin ? `, ${file}` : ""}`;
}

function showJob() {
  const box = byId("job");
  const remarks = [...data.gaps.map((gap) => `Partial profile: ${gap}`), ...data.notes.map((note) => `Note: ${note}`)];
  if (remarks.length) add(box, "p", { className: "warning", role: "note", textContent: remarks.join("\n") });
  showFindings(addView(box, "Findings"), data.findings, goToEvidence);
  for (const table of data.tables) addTables(addView(table.report === "rank" ? box : byId("sums"), table.title), [table]);
}

showJob();
const chooser =
  isJob && addChoice(byId("chooser"), "Details of", data.profiles.map(profileTitle), (at) => showProfile(data.profiles[at]));
add(byId("chooser"), "dl", { id: "facts" });
showProfile(data.profiles[0]);
const askedFor = [...data.tables, ...(data.profiles[0].details?.tables ?? [])].find((table) => table.report === data.opensAt);
if (askedFor) goTo((targets.get(askedFor.name) ?? targets.get(askedFor.view)).element);
