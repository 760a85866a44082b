// The page of `ditfuse serve`. Text from the server enters it by textContent, and in no other way.

/**
 * @typedef {{size: string, seconds: string, frames: number, estimated_seconds: number,
 *   warnings: string[]}} Plan
 * @typedef {Plan & {id: string, status: "queued" | "in_progress" | "completed" | "failed",
 *   progress: number, prompt: string, seed: string, stage: ?string, step: ?number, steps: ?number,
 *   previews: number, error: ?{message: string}}} Video
 */

const PAGE_SIZE = 20, LARGEST_PAGE_SIZE = 100;
const BUSY_POLL_MS = 700, IDLE_POLL_MS = 3000, POLL_TIMEOUT_MS = 20000, TYPING_PAUSE_MS = 400;
const KEY_ITEM = "ditfuse-key";

/** @type {(id: string) => any} */
const $ = (id) => document.getElementById(id);

/** Leaves equal text alone, so that a selection in it lasts and a screen reader says it once.
 * @param {Element} element @param {string} text */
function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** @param {number} seconds */
function duration(seconds) {
  const whole = Math.max(Math.round(seconds), 1), minutes = Math.round(whole / 60);
  if (whole < 60) return `${whole} s`;
  if (whole < 600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** @param {Plan} plan */
const factsOf = (plan) => `${plan.size}, ${+Number(plan.seconds).toFixed(2)} s`;

// The server

class Refusal extends Error {
  /** @param {number} status @param {{message?: string, param?: ?string}} error */
  constructor(status, error = {}) {
    super(error.message ?? `The server answers with status ${status}.`);
    this.status = status;
    this.param = error.param;
  }
}

let key = "";
try {
  key = sessionStorage.getItem(KEY_ITEM) ?? "";
} catch {
  // The browser forbids storage, so the key lasts until the page is loaded again.
}

/** @param {string} path @param {RequestInit} options */
async function ask(path, options = {}) {
  const sentKey = key, headers = new Headers(key ? { Authorization: `Bearer ${key}` } : {});
  if (options.body) headers.set("Content-Type", "application/json");
  const answer = await fetch(`v1/videos${path}`, { ...options, headers }).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (answer.ok) return answer;
  const body = await answer.json().catch(() => null); // a proxy's answer may be anything
  if (answer.status === 401 && sentKey === key && $("unlock").hidden) askForKey();
  throw new Refusal(answer.status, body?.error ?? {});
}

/** Seeds come as strings, since a number would be rounded above 2^53. The pattern cannot match
 * within a string, whose quotes are escaped.
 * @param {string} path @param {RequestInit} options */
async function askJson(path, options) {
  const text = await (await ask(path, options)).text();
  return JSON.parse(text.replace(/"seed":\s*(\d+)/g, '"seed":"$1"'));
}

/** @param {string} path */
const askBlob = async (path) => URL.createObjectURL(await (await ask(path)).blob());

/** @param {string} given */
function keepKey(given) {
  key = given;
  try {
    if (key) sessionStorage.setItem(KEY_ITEM, key);
    else sessionStorage.removeItem(KEY_ITEM);
  } catch {
    // As above.
  }
}

function askForKey() {
  write($("key-error"), key ? "That key is wrong." : "");
  keepKey("");
  $("studio").hidden = true;
  $("unlock").hidden = false;
  $("key").focus();
}

$("unlock").onsubmit = (/** @type {Event} */ event) => {
  event.preventDefault();
  keepKey($("key").value.trim());
  $("unlock").reset();
  $("unlock").hidden = true;
  $("studio").hidden = false;
  $("prompt").focus();
  refresh();
  planSoon();
};

/** Runs a button's action, but not while it is running. A disabled button would lose the focus.
 * @param {Element} button @param {Element} errors @param {() => Promise<void>} action */
async function perform(button, errors, action) {
  if (button.hasAttribute("aria-disabled")) return;
  button.setAttribute("aria-disabled", "true");
  write(errors, "");
  await action().catch((error) => write(errors, error.message));
  button.removeAttribute("aria-disabled");
}

// The form

/** As a data: URI. @type {Promise<string>} */
let picture = Promise.resolve("");

/** The server takes numbers as strings, and an empty string as its default. */
async function order() {
  const [short_edge, aspect_ratio] = $("size").value.split(" ");
  const number = (/** @type {string} */ id) => $(id).value && String($(id).valueAsNumber);
  const body = JSON.stringify({
    prompt: $("prompt").value,
    ...(short_edge === "custom"
      ? { size: `${number("width")}x${number("height")}` }
      : { short_edge, aspect_ratio }),
    seconds: number("seconds"),
    steps: number("steps"),
    seed: $("seed").value.trim().replace(/^0+(?=\d)/, ""),
    input_reference: await picture,
  });
  return { method: "POST", body };
}

/** @param {File} file @returns {Promise<string>} */
function readPicture(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(new Error("The picture cannot be read. Choose it again."));
    reader.readAsDataURL(file);
  });
}

function takePicture() {
  const file = $("picture").files[0];
  picture = file ? readPicture(file) : Promise.resolve("");
  URL.revokeObjectURL($("thumbnail").src);
  if (file) $("thumbnail").src = URL.createObjectURL(file);
  $("chosen").hidden = !file;
  for (const option of $("size").options) option.disabled = !file && option.value.endsWith("auto");
  if (!file) $("size").value = $("size").value.replace("auto", "16:9");
}

let planTimer = 0, edition = 0, isPlanning = false, refusedField = "";

/** @param {?Plan} plan @param {?Refusal} refusal */
function showPlan(plan, refusal = null) {
  const hint = refusal ? "" : "Write a prompt to see how long it will take.";
  refusedField = plan ? "" : refusal ? (refusal.param ?? "") : "prompt";
  write($("plan-time"), plan ? `About ${duration(plan.estimated_seconds)} to make` : "");
  write($("plan-facts"), plan ? `${factsOf(plan)}, ${plan.frames} frames` : hint);
  write($("plan-warnings"), plan ? plan.warnings.join("\n") : "");
  write($("plan-error"), refusal?.message ?? "");
  $("plan").removeAttribute("aria-busy");
}

function planSoon() {
  edition++;
  clearTimeout(planTimer);
  $("sides").hidden = $("sides").disabled = $("size").value !== "custom";
  if (!$("prompt").value.trim()) return showPlan(null);
  $("plan").setAttribute("aria-busy", "true");
  if (!$("plan-time").textContent && !$("plan-error").textContent)
    write($("plan-facts"), "Planning...");
  planTimer = setTimeout(plan, TYPING_PAUSE_MS);
}

/** A plan is real work for the server, which giving up on the request would not stop. */
async function plan() {
  if (isPlanning) return;
  const planned = edition;
  let refusal = null;
  isPlanning = true;
  refusedField = "";
  const answer = await order()
    .then((options) => askJson("/plan", options))
    .catch((error) => void (refusal = error));
  isPlanning = false;
  if (planned === edition) showPlan(answer, refusal);
  else planSoon();
}

/** Each plan sends the picture, so with one, the prompt and the seed, which hardly change the time,
 * are planned when they are left and not as they are typed, unless they are what is wrong.
 * @param {any} field */
function waitsForChange({ id }) {
  if (id === "picture" || id === "size") return true;
  const isText = id === "prompt" || id === "seed";
  return isText && id !== refusedField && !$("chosen").hidden && $("prompt").value.trim();
}

$("order").oninput = (/** @type {Event} */ event) => {
  write($("order-error"), "");
  if (!waitsForChange(event.target)) planSoon();
};
$("order").onchange = (/** @type {Event} */ event) => {
  if (event.target === $("picture")) takePicture();
  if (waitsForChange(event.target)) planSoon();
};
$("remove-picture").onclick = () => {
  $("picture").value = "";
  $("picture").focus();
  takePicture();
  planSoon();
};
$("order").onkeydown = (/** @type {KeyboardEvent} */ event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  const submits = event.ctrlKey || event.metaKey;
  if (submits || (event.repeat && event.target !== $("prompt"))) event.preventDefault();
  if (submits && !event.repeat) $("order").requestSubmit();
};
// The server may have answered the first click of two already.
$("generate").onclick = (/** @type {MouseEvent} */ event) => event.detail < 2;
$("order").onsubmit = (/** @type {Event} */ event) => {
  event.preventDefault();
  perform($("generate"), $("order-error"), async () => {
    await ask("", await order());
    await refresh();
  });
};

// The videos

/** @param {Video} video */
const isUnfinished = (video) => video.status === "queued" || video.status === "in_progress";

/** @param {Video} video @param {number} ahead how many jobs come before it */
function stateOf(video, ahead) {
  const left = duration(video.estimated_seconds * (1 - video.progress / 100));
  const place = ahead ? `, with ${ahead} ahead` : "";
  if (video.status === "queued") return `Queued${place}. About ${left} to make`;
  if (video.status !== "in_progress") return "";
  const step = video.step && video.steps ? `, step ${video.step} of ${video.steps}` : "";
  return `${video.progress}%, ${video.stage ?? "starting"}${step}\nAbout ${left} left`;
}

/** One video, from the time that it is queued. Its elements last, so that a poll disturbs none. */
class Card {
  /** @param {Video} video */
  constructor(video) {
    this.video = video;
    this.previewsShown = 0;
    this.isFetchingPreview = false;
    this.isWatched = false;
    /** @type {Promise<string> | null} */
    this.clipUrl = null;
    /** @type {HTMLElement} */
    this.element = $("card").content.firstElementChild.cloneNode(true);
    this.element.id = video.id;
    this.part(".prompt").id = `prompt-${video.id}`;
    for (const name of /** @type {const} */ (["play", "download", "remove"])) {
      const button = this.part(`.${name}`);
      button.setAttribute("aria-describedby", `prompt-${video.id}`);
      // The second click of two could land on the card that has moved up.
      button.onclick = (/** @type {MouseEvent} */ event) => {
        if (event.detail < 2) perform(button, this.part(".mishap"), () => this[name]());
      };
    }
  }

  /** @param {string} selector @returns {any} */
  part(selector) {
    return this.element.querySelector(selector);
  }

  /** @param {Video} video @param {number} ahead */
  show(video, ahead) {
    const runs = video.status === "in_progress", isDone = video.status === "completed";
    if (video.status !== this.video.status) this.clearScreen();
    this.video = video;
    write(this.part(".prompt"), video.prompt);
    write(this.part(".facts"), `${factsOf(video)}, seed ${video.seed}`);
    write(this.part(".state"), stateOf(video, ahead));
    write(this.part(".warning"), video.warnings.join("\n"));
    write(this.part(".failure"), video.error ? `Failed: ${video.error.message}` : "");
    write(this.part(".remove"), isUnfinished(video) ? "Cancel" : "Delete");
    this.part("progress").value = video.progress;
    this.part("progress").hidden = !runs;
    this.part(".screen").hidden = !runs && !isDone;
    this.part(".badge").hidden = !runs;
    this.part(".play").hidden = !isDone || this.part("video").controls;
    this.part(".download").hidden = !isDone;
    if (runs && video.previews && video.previews !== this.previewsShown) this.showPreview();
    if (isDone && !this.isWatched) inView.observe(this.element);
    this.isWatched = isDone;
  }

  clearScreen() {
    const player = this.part("video");
    URL.revokeObjectURL(player.src);
    player.removeAttribute("src");
    player.load();
    player.loop = player.muted = player.controls = false;
    this.previewsShown = 0;
  }

  /** The next preview is decoded out of sight and goes on where the last was, without a flicker. */
  async showPreview() {
    if (this.isFetchingPreview || document.hidden) return;
    const { id, previews } = this.video, next = this.part("video").cloneNode();
    let url = "";
    this.isFetchingPreview = true;
    try {
      next.removeAttribute("src");
      next.loop = next.muted = true;
      next.preload = "auto";
      next.src = url = await askBlob(`/${id}/preview`);
      next.currentTime = this.part("video").currentTime;
      await new Promise((resolve, reject) => {
        next.oncanplay = resolve;
        next.onerror = reject;
      });
      if (this.video.status === "in_progress" && this.element.isConnected) {
        this.clearScreen();
        this.part("video").replaceWith(next);
        url = "";
        if (!matchMedia("(prefers-reduced-motion)").matches) next.play().catch(() => {});
      }
    } catch {
      // The job has just ended, or this preview is lost; the last one stays until the next.
    }
    URL.revokeObjectURL(url);
    this.previewsShown = previews;
    this.isFetchingPreview = false;
  }

  /** A player cannot send the key, so with one, the clip is fetched whole when first wanted. */
  async clip() {
    const path = `/${this.video.id}/content`;
    if (!key) return `v1/videos${path}`;
    this.clipUrl ??= askBlob(path).catch((error) => {
      this.clipUrl = null;
      throw error;
    });
    return this.clipUrl;
  }

  async showFirstFrame() {
    if (!key && !this.part("video").src) this.part("video").src = await this.clip();
  }

  async play() {
    const player = this.part("video"), url = await this.clip();
    if (!this.element.isConnected) return;
    if (player.error || player.getAttribute("src") !== url) player.src = url;
    player.onerror = () => {
      write(this.part(".mishap"), "The clip could not be loaded or played.");
      player.controls = this.part(".play").hidden = false;
    };
    player.onplay = () => {
      for (const other of $("finished").querySelectorAll("video"))
        if (other !== player) other.pause();
    };
    player.controls = true;
    if (document.activeElement === this.part(".play")) player.focus();
    this.part(".play").hidden = true;
    player.play().catch(() => {}); // onerror tells of a fault, and the controls are there
  }

  async download() {
    const link = document.createElement("a");
    link.href = await this.clip();
    link.download = `${this.video.id}.mp4`;
    link.click();
  }

  async remove() {
    if (this.video.status === "completed" && !confirm("Delete this clip from the server?")) return;
    await ask(`/${this.video.id}`, { method: "DELETE" }).catch((error) => {
      if (error.status !== 404) throw error;
    });
    await refresh();
  }

  discard() {
    if (this.element.contains(document.activeElement))
      $(`${this.element.parentElement?.id}-title`).focus({ preventScroll: true });
    this.clearScreen();
    this.clipUrl?.then(URL.revokeObjectURL, () => {});
    inView.unobserve(this.element);
    this.element.remove();
  }
}

/** @type {Map<string, Card>} */
const cards = new Map();
const inView = new IntersectionObserver((entries) => {
  for (const entry of entries)
    if (entry.isIntersecting) cards.get(entry.target.id)?.showFirstFrame();
});

/** Moves no card that is in its place. @param {Element} list @param {Video[]} videos */
function arrange(list, videos) {
  videos.forEach((video, place) => {
    const card = cards.get(video.id) ?? new Card(video);
    const focused = card.element.contains(document.activeElement) && card.part(".prompt");
    cards.set(video.id, card);
    if (list.children[place] !== card.element) {
      list.insertBefore(card.element, list.children[place] ?? null);
      if (focused) focused.focus({ preventScroll: true });
    }
    card.show(video, place);
  });
}

/** @param {Video[]} videos newest first */
function showVideos(videos) {
  const ids = new Set(videos.map((video) => video.id));
  const queue = videos.filter(isUnfinished).reverse();
  for (const [id, card] of cards) if (!ids.has(id) && cards.delete(id)) card.discard();
  arrange($("finished"), videos.filter((video) => !isUnfinished(video)));
  arrange($("queue"), queue);
  document.title = queue.length ? `${queue[0].progress}% - ditfuse` : "ditfuse";
}

let finishedWanted = PAGE_SIZE, pollTimer = 0, polls = 0;

/** The whole queue, as many finished videos as are wanted, and all that are shown already: a new
 * one must not push out one that is playing. */
async function listVideos() {
  /** @type {Video[]} */
  const videos = [];
  const oldestShown = $("finished").lastElementChild?.id;
  const limit = Math.min(Math.max(cards.size, finishedWanted) + PAGE_SIZE, LARGEST_PAGE_SIZE);
  for (let after = "", finished = 0; ; ) {
    const signal = AbortSignal.timeout(POLL_TIMEOUT_MS);
    const page = await askJson(`?limit=${limit}&after=${after}`, { signal });
    if (after && !page.data.length) return listVideos(); // `after` has just been deleted
    videos.push(...page.data);
    finished += page.data.filter((/** @type {Video} */ video) => !isUnfinished(video)).length;
    const shown = videos.findLastIndex((video) => cards.has(video.id)) + 1;
    const count = Math.max(videos.length - finished + finishedWanted, shown);
    const hasAllShown = !oldestShown || videos[shown - 1]?.id === oldestShown;
    if ((finished >= finishedWanted && hasAllShown) || !page.has_more)
      return { videos: videos.slice(0, count), hasMore: page.has_more || videos.length > count };
    after = page.last_id;
  }
}

/** Only the latest call shows its answer and polls on. */
async function refresh() {
  const poll = ++polls;
  clearTimeout(pollTimer);
  const listed = await listVideos().catch((error) => String(error.message));
  if (poll !== polls) return;
  if (!$("unlock").hidden) return write($("trouble"), "");
  if (typeof listed === "string") {
    write($("trouble"), `${listed} Trying again...`);
  } else {
    if ($("trouble").textContent) planSoon(); // it may have come back with other settings
    write($("trouble"), "");
    showVideos(listed.videos);
    $("older").hidden = !listed.hasMore;
  }
  const isBusy = $("queue").children.length || $("trouble").textContent;
  pollTimer = setTimeout(refresh, isBusy && !document.hidden ? BUSY_POLL_MS : IDLE_POLL_MS);
}

$("older").onclick = () => {
  finishedWanted = $("finished").children.length + PAGE_SIZE;
  refresh();
};
document.onvisibilitychange = () => document.hidden || !$("unlock").hidden || refresh();

// A browser may have filled the form in again.
takePicture();
planSoon();
refresh();
