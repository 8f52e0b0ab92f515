// The findings of `opscope explain`, each with a button that leads to its evidence.

// Returns where a finding's evidence may be, the best first. Each entry is a table or a view, and a text to search for.
function evidenceFor({ cause, where }) {
  const functionName = where.replace(/^.*\(\d+\): /, "): ");
  const atTheLine = [["lines", where], ["python", where], ["Steps"]];
  const elsewhere = {
    garbage_collection: [["Timeline", "garbage collection"]],
    recompilation: [["Steps"]],
    graph_break: [["Flame graph", "Torch-Compiled Region"], ["Flame graph", functionName], ["Steps"]],
    host_sync: [["idle", cause]],
    launch_bound: [["idle", cause]],
    exposed_communication: [["devices"], ["Steps"]],
    straggler: [["ranks"]],
    memory_leak: [["Memory"]],
  };
  return elsewhere[cause] ?? atTheLine;
}

function showFindings(section, { listed, whenEmpty, hints, steps }, goToEvidence) {
  const list = listed.length ? add(section, "ol", { className: "findings" }) : add(section, "p", whenEmpty);
  for (const finding of listed) {
    const item = add(list, "li");
    const heading = add(item, "p");
    add(heading, "strong", finding.cause);
    if (finding.share) add(heading, "meter", { value: finding.share, ariaHidden: "true" });
    heading.append(finding.shareInWords, " ");
    add(add(item, "p"), "code", finding.where);
    if (finding.detail) add(item, "p", finding.detail);
    const advice = add(item, "p", `${finding.advice} `);
    addButton(advice, "Show the evidence", () => goToEvidence(finding.rank, evidenceFor(finding)));
  }
  addFaint(section, steps);
  for (const hint of hints) addFaint(section, `Hint: ${hint}`);
}
