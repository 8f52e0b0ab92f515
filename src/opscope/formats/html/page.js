// Puts the views together: first those of the whole job, then those of the chosen profile.

const VIEWS = ["Summary", "Steps", "Timeline", "Devices", "Flame graph", "Ops", "Python", "Modules", "Memory"];
const byId = (id) => document.getElementById(id);
const viewId = (title) => title.toLowerCase().replaceAll(" ", "-");
const isJob = data.profiles.length > 1;
let shownProfile = null;

function addView(parent, title) {
  const section = add(parent, "section", { id: viewId(title), tabIndex: -1 });
  add(section, "h2", title);
  targets.set(title, { element: section });
  return section;
}

function addTables(section, tables) {
  for (const table of tables.filter(({ rowCount }) => rowCount)) {
    const shown = new Table(section, table, table.title !== section.firstChild.textContent);
    targets.set(table.name, { element: shown.scroller });
  }
  if (section.children.length === 1 && tables.length) addFaint(section, tables[0].whenEmpty || "There are no rows.");
}

function addSummary(section, profile) {
  if (isJob) add(section, "h3", profileTitle(profile));
  const facts = add(section, "dl");
  for (const [term, value] of Object.entries(profile.facts)) {
    const pair = add(facts, "div");
    add(pair, "dt", term);
    add(pair, "dd", value);
  }
  add(section, "p", profile.details?.summary ?? `This report has too many profiles to show them all. Make a report of ${profile.file} alone.`);
}

function addCharts(sections, profile) {
  const { steps, timeline, flames, memory, lacking } = profile.details;
  const markStep = showSteps(sections.Steps, steps, (at) => shown?.showScene(at));
  const shown = timeline.slices.length ? new Timeline(sections.Timeline, timeline, steps, markStep) : null;
  if (!shown) addFaint(sections.Timeline, "No events were recorded.");
  targets.get("Timeline").view = shown;

  new FlameGraph(sections["Flame graph"], flames);
  if (flames[0].title === "Labels and ops" && lacking.Python) {
    addFaint(sections["Flame graph"], `Python functions are not shown. ${lacking.Python}`);
  }

  const charts = memory.filter(({ times }) => times.length).map((device) => new MemoryChart(sections.Memory, device));
  targets.get("Memory").view = charts[0];
  if (!memory.some(({ owners }) => owners.length)) {
    const options = "profile_memory=True, record_shapes=True and with_stack=True, or opscope run --all";
    const saved = profile.isFromJson ? " It also needs a saved profile, not a Chrome trace." : "";
    addFaint(sections.Memory, `A chart of memory by role and module needs ${options}.${saved}`);
  }
}

function addDetails(box, profile) {
  const { tables, lacking } = profile.details;
  if (profile.hasOnlyStatus) {
    const filled = tables.filter(({ report }) => ["thread", "live"].includes(report));
    for (const table of filled) addTables(addView(box, table.view), [table]);
    return;
  }
  const titles = [...new Set([...VIEWS, ...tables.map((table) => table.view)])];
  const sections = Object.fromEntries(titles.map((title) => [title, addView(box, title)]));
  addSummary(sections.Summary, profile);
  addCharts(sections, profile);
  for (const title of titles) {
    addTables(sections[title], tables.filter((table) => table.view === title));
    if (lacking[title]) addFaint(sections[title], lacking[title]);
  }
}

function showProfile(profile) {
  if (profile === shownProfile) return;
  shownProfile = profile;
  if (chooser) chooser.selectedIndex = data.profiles.indexOf(profile);
  const box = byId("profile");
  // The view at the top of the window stays there.
  const anchor = [...box.children].find((section) => section.getBoundingClientRect().bottom > 100);
  const anchorTop = anchor?.getBoundingClientRect().top;
  for (const [name, { element }] of targets) if (box.contains(element)) targets.delete(name);
  box.replaceChildren();
  if (profile.details) addDetails(box, profile);
  else addSummary(addView(box, "Summary"), profile);
  showNavigation();
  if (anchor && byId(anchor.id)) window.scrollBy(0, byId(anchor.id).getBoundingClientRect().top - anchorTop);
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
  showFindings(addView(box, "Findings"), data.findings);
  for (const table of data.tables) addTables(addView(table.report === "rank" ? box : byId("sums"), table.title), [table]);
}

showJob();
const chooser =
  isJob && addChoice(byId("chooser"), "Details of", data.profiles.map(profileTitle), (at) => showProfile(data.profiles[at]));
showProfile(data.profiles[0]);
const askedFor = [...data.tables, ...(data.profiles[0].details?.tables ?? [])].find((table) => table.report === data.opensAt);
if (askedFor) goTo((targets.get(askedFor.name) ?? targets.get(askedFor.view)).element);
