const TYPING_MS = 80, BUSY_MS = 300, TIMEOUT_MS = 8000, RETRY_MS = 2000, TOP_LABELS = 8;

const $ = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");

let model;  // What /model said.
let picked;  // The label that the user asked to have explained, if any.
let running, timer;

/** A failure in the user's terms. One that is `passing` may end by itself, so the page tries again. */
class Problem extends Error {
  constructor(message, passing = false) {
    super(passing ? `${message} Trying again…` : message);
    this.passing = passing;
  }
}

// Asking the server

async function ask(path, query, signal) {
  const token = $("token").value.trim(), headers = { "Content-Type": "application/json" };
  if (/[^!-~]/.test(token)) {
    throw new Problem("A token has only English letters, digits and punctuation. Check your keyboard's language.");
  }
  if (token) headers.Authorization = `Bearer ${token}`;
  const timeout = AbortSignal.timeout(TIMEOUT_MS);
  let response, body;
  try {
    const options = { headers, body: JSON.stringify(query), signal: AbortSignal.any([signal, timeout]) };
    response = await fetch(path, { method: query ? "POST" : "GET", cache: "no-store", ...options });
    body = await response.text();
  } catch {
    const message = timeout.aborted ? `did not answer within ${TIMEOUT_MS / 1000} seconds` : "does not answer";
    throw new Problem(`The server ${message}.`, true);
  }
  const reply = response.headers.get("Content-Type")?.includes("json") ? JSON.parse(body) : undefined;
  if (response.ok && reply) return reply;
  if (response.headers.get("WWW-Authenticate") === "Bearer") {
    $("login").hidden = false;
    throw new Problem(token ? "This token is wrong. Check it and enter it again." : "Enter this server's token above.");
  }
  throw refusal(response.status, reply?.detail);
}

function refusal(status, detail) {
  if (status === 413) return new Problem("This text is too long for the server. Shorten it.");
  if (status === 429 || (status === 503 && detail)) return new Problem("The server is busy.", true);
  if (status > 500) return new Problem("The proxy cannot reach the server, which may be restarting.", true);
  return new Problem(detail ?? `The server could not answer (HTTP status ${status}). Try reloading the page.`);
}

async function answer(text, signal) {
  if (!model) showModel(await ask("model", undefined, signal));
  if (!text.trim()) return;
  const length = [...text].length, most = model.max_characters;
  if (length > most) {
    throw new Problem(`This text has ${count(length)} characters, and the server takes ${count(most)}. Shorten it.`);
  }
  const reply = await ask("predict", { texts: [text], top_k: model.kind === "regression" ? 1 : TOP_LABELS }, signal);
  if (reply.model !== model.model) showModel(await ask("model", undefined, signal));  // It restarted with another.
  const [prediction] = reply.predictions, chosen = [prediction.label ?? []].flat();
  const likeliestChosen = prediction.top?.find(({ label }) => chosen.includes(label))?.label ?? chosen[0];
  const label = model.kind === "regression" ? undefined : picked ?? likeliestChosen;
  return { prediction, chosen, label, explanation: await ask("explain", { text, label }, signal) };
}

function update(delay = 0) {
  running?.abort();  // A slow answer to an older text must not replace a newer one.
  clearTimeout(timer);
  const { signal } = running = new AbortController();
  $("result").ariaBusy = true;
  timer = setTimeout(async () => {
    timer = setTimeout(() => $("status").textContent = "Waiting for the server…", BUSY_MS);
    let result, problem;
    try {
      result = await answer($("text").value.toWellFormed(), signal);
    } catch (error) {
      problem = error;
    }
    if (signal.aborted) return;
    clearTimeout(timer);
    $("status").textContent = "";
    $("result").ariaBusy = false;
    $("result").hidden = !result;
    // Writing the same message again would make a screen reader repeat it at each retry.
    if ($("problem").textContent !== (problem?.message ?? "")) $("problem").textContent = problem?.message ?? "";
    if (result) showResult(result);
    if (problem) model = undefined;  // The server may come back with another.
    if (problem?.passing) update(RETRY_MS);
  }, delay);
}

// Showing the answer

function element(tag, children = [], properties = {}) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** A name that wraps after its underscores, dots and slashes rather than in the middle of a word. */
function name(label, tag = "bdi") {
  return element(tag, String(label).split(/(?<=[_./:])|(?<=[a-z])(?=[A-Z])/).flatMap((part) => [part, element("wbr")]));
}

function percent(share) {
  return share >= 0.9995 ? ">99.9%" : share < 0.0005 ? "<0.1%" : `${(100 * share).toFixed(1)}%`;
}

function scoreText(score) {
  const digits = { maximumSignificantDigits: 3, maximumFractionDigits: 2, roundingPriority: "morePrecision" };
  return score.toLocaleString("en", digits);
}

function showModel(description) {
  model = description;
  picked = undefined;
  const labels = count(model.labels.length);
  const task = {
    "single-label": `Gives a text one of ${labels} labels.`,
    "multi-label": `Gives a text any of ${labels} labels, or none.`,
    "regression": "Gives a text a score.",
  }[model.kind];
  document.title = model.name ?? "textcnn";
  $("name").replaceChildren(name(document.title));
  $("about").textContent = `${task} Model ${model.model.slice(0, 12)}.`;
  const options = model.labels.map((label) => new Option(label));
  $("pick").replaceChildren(element("option", ["Choose a label"], { disabled: true }), ...options);
  $("choices").hidden = model.kind === "regression";
  const [towards, against] = $("legend").children;
  towards.textContent = model.kind === "regression" ? "raises the score" : "speaks for the label";
  against.textContent = model.kind === "regression" ? "lowers it" : "speaks against it";
}

function showResult({ prediction, chosen, label, explanation }) {
  $("decision").replaceChildren(...decision(prediction, chosen));
  $("truncated").hidden = explanation.truncated_at === null;
  $("truncated").textContent = `The model reads only the first ${model.max_length} tokens (max_length), `
    + `so it ignores the text after character ${explanation.truncated_at}.`;
  $("explanation").hidden = label === undefined && !chosen.length;
  $("explained").replaceChildren(...heading(label, chosen, explanation));
  showPhrases(explanation);
  if (model.kind !== "regression") showLabels(prediction.top, chosen, label);
}

function decision({ label, confidence, top }, chosen) {
  const strong = (each) => element("strong", [name(each)]);
  if (label === null) return ["The model finds nothing to read in this text."];
  if (model.kind === "regression") return ["The score is ", element("strong", [scoreText(label)]), "."];
  if (model.kind === "single-label") {
    return ["The label is ", strong(label), `, with ${percent(confidence)} confidence.`];
  }
  if (!chosen.length) {
    return [strong("No label applies."), " The closest is ", name(top[0].label), `, at ${percent(confidence)}.`];
  }
  const list = chosen.flatMap((each, index) => [index ? ", " : "", strong(each)]);
  return [chosen.length > 1 ? "The labels are " : "The label is ", ...list, "."];
}

function heading(label, chosen, { probability }) {
  if (label === undefined) return ["Why this score"];
  return [chosen.includes(label) ? "Why “" : "Why not “", name(label), `” (${percent(probability)})`];
}

function showPhrases({ pieces, truncated_at: cut }) {
  const box = $("phrases");
  let start = 0, strongest, top = 0;
  box.replaceChildren();
  for (const { text, weight, shade } of pieces) {
    const characters = [...text], read = cut === null ? Infinity : Math.max(0, cut - start);
    start += characters.length;
    if (shade) {
      const mark = element("mark", [text], { className: weight > 0 ? "towards" : "against", title: weight.toFixed(2) });
      mark.style.setProperty("--shade", shade);
      box.append(mark);
      if (shade > top) [strongest, top] = [mark, shade];
    } else if (read < characters.length) {
      box.append(characters.slice(0, read).join(""), element("s", [characters.slice(read).join("")]));
    } else {
      box.append(text);
    }
  }
  box.scrollTop = strongest ? strongest.offsetTop - box.clientHeight / 2 : 0;
}

function showLabels(top, chosen, explained) {
  const rows = [...$("labels").children];  // Rows are reused, so that the one with the keyboard's focus keeps it.
  rows.slice(top.length).forEach((row) => row.remove());
  top.forEach(({ label, confidence }, rank) => {
    const row = rows[rank] ?? $("labels").appendChild(element("button")), bar = element("i");
    bar.style.width = `${100 * confidence}%`;
    row.replaceChildren(name(label, "span"), element("data", [percent(confidence)]), bar);
    row.classList.toggle("chosen", chosen.includes(label));
    row.ariaPressed = label === explained;
    row.onclick = () => pick(label);
  });
  $("pick").selectedIndex = 1 + model.labels.indexOf(explained);
}

function pick(label) {
  picked = label;
  update();
  $("explanation").scrollIntoView({ block: "nearest" });
}

$("pick").onchange = () => pick(model.labels[$("pick").selectedIndex - 1]);
$("token").oninput = () => {
  model = undefined;  // So that the token is checked even before there is a text.
  update(BUSY_MS);
};
$("text").oninput = () => {
  picked = undefined;
  update(TYPING_MS);
};
update();
