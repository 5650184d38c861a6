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

/** Each has an example's fields, and the latest used is last. The one with no name is "Your own". */
export const works = saved?.works ?? [];

/** The name of the work or example that the form last showed. */
export const lastShown = saved?.shown;

/** The values that the form's options last had, by their ids. */
export const lastOptions = saved?.options ?? {};

export function save(shown, options) {
  if (works.includes(shown)) works.push(...works.splice(works.indexOf(shown), 1));
  attempt(() => sessionStorage.setItem(STORAGE_KEY, JSON.stringify({ works, shown: shown.name, options })));
}

const ownWork = () => works.findLast((each) => !each.name);

/** A new work to hold the edits of an example. It never takes the place of an earlier one. */
export function forkExample(example) {
  const name = ownWork() ? unusedName((number) => `${example.name} (your edit${number})`) : "";
  works.push({ ...example, name });
  return works.at(-1);
}

/** A new "Your own", for a constraint that replaces the editor's whole text. The one before it gets a name. */
export function startOwnWork(shown) {
  const earlier = ownWork();
  if (earlier) earlier.name = unusedName((number) => `Your earlier ${earlier.kind}${number}`);
  works.push({ ...shown, name: "" });
  return works.at(-1);
}

function unusedName(nameWith) {
  for (let number = 1; ; number++) {
    const name = nameWith(number > 1 ? ` ${number}` : "");
    if (!works.some((each) => each.name === name)) return name;
  }
}
