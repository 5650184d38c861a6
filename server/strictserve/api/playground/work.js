// What the user has written, kept for this tab so that a reload or Back loses nothing. The API key is no part of it.

const STORAGE_KEY = "strictserve.playground";

// A browser may forbid storage or run out of it. The work then lasts as long as the page.
function attempt(access) {
  try {
    return access();
  } catch {
    return null;
  }
}

const saved = attempt(() => JSON.parse(sessionStorage.getItem(STORAGE_KEY)));

/** Each has an example's fields, and the latest used is last. One with no name is "Your own" for its kind. */
export const works = saved?.works ?? [];

/** The name and kind of the work or example that the form last showed. */
export const lastShown = saved?.shown;

export function save(shown) {
  if (works.includes(shown)) works.push(...works.splice(works.indexOf(shown), 1));
  const state = { works, shown: { name: shown.name, kind: shown.kind } };
  attempt(() => sessionStorage.setItem(STORAGE_KEY, JSON.stringify(state)));
}

export const ownWork = (kind) => works.find((each) => each.kind === kind && !each.name);

/** A new work to hold the edits of an example. It never takes the place of an earlier one. */
export function forkExample(example) {
  let name = "";
  const isTaken = () => (name ? works.some((each) => each.name === name) : ownWork(example.kind));
  for (let number = 1; isTaken(); number++) name = `${example.name} (your edit${number > 1 ? ` ${number}` : ""})`;
  works.push({ ...example, name });
  return works.at(-1);
}
