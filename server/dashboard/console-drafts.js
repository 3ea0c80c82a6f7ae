// The console's drafts, and their copies in the browser's storage. Storage only ever holds one login's drafts,
// and never one that may hold a secret. Each draft has its own key, so that two windows do not overwrite each other.
// Admin's login has a separate set of drafts for each user that it views the page as.

/**
 * @import { Identity } from "./api.js"
 *
 * @typedef {object} Draft
 * @property {string} sql
 * @property {boolean} isSecret
 * @property {{key: string, value: string} | null} copy What this window last wrote to storage or read from it.
 */

const KEY_PREFIX = "viewmill-draft:";
/** Where a window notes its current draft, to go back to it after a reload. */
const CURRENT_KEY = "viewmill-current-draft";
/** The names of options whose values are secret. */
const SECRET_OPTION =
  /passphrase|secret|token|jaas|key\.pem|oauthbearer|(access|account|master|sas|customer|api)_key/i;
/** An address with a password in it, or a key in PEM form. */
const SECRET_VALUE = /:\/\/[^\s/]*@|PRIVATE KEY-----/;
/** A string after this is a password, however the word before it is misspelled. */
const USER_WITH_STRING = /\b(create|alter)\s+(user|role)\b[^;]*'/i;

/** It errs towards yes. @param {string} sql */
export function mayHoldSecret(sql) {
  if (/password/i.test(sql) || SECRET_VALUE.test(sql) || USER_WITH_STRING.test(sql)) return true;
  return /\b(create|alter|copy)\b/i.test(sql) && SECRET_OPTION.test(sql);
}

/** The stored drafts, oldest first. A browser may refuse storage, and then there are none. */
function readCopies() {
  try {
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(KEY_PREFIX));
    return keys.sort().map((key) => ({ key, value: localStorage.getItem(key) ?? "" }));
  } catch {
    return [];
  }
}

/** @param {string} sql @returns {Draft} */
const newDraft = (sql) => ({ sql, isSecret: mayHoldSecret(sql), copy: null });

/** The name of who logged in. It is quoted, so that no name is the start of another. @param {Identity} identity */
const loginOf = ({ user, viewer }) => JSON.stringify(viewer ?? user);

/** A stored value is this line, and then the SQL. @param {Identity} identity */
function ownerLine(identity) {
  const viewed = identity.viewer === null ? "" : ` as ${JSON.stringify(identity.user)}`;
  return `${loginOf(identity)}${viewed}\n`;
}

export class Drafts {
  current = newDraft("");
  all = [this.current];
  /** Nothing is stored while this is null. @type {string | null} */
  #owner = null;
  /** What storage lacks of the drafts that were unloaded. @type {Map<string, {unsaved: Draft[], current: Draft}>} */
  #setAside = new Map();

  /** Adds a user's drafts to those in the page, and deletes those of any other login. @param {Identity} identity */
  load(identity) {
    const owner = ownerLine(identity);
    if (owner === this.#owner) return;
    this.#owner = owner;
    const login = loginOf(identity);
    const aside = this.#setAside.get(owner);
    this.#setAside = new Map([...this.#setAside].filter(([other]) => other !== owner && other.startsWith(login)));
    /** @type {Draft[]} */
    const kept = [];
    for (const copy of readCopies()) {
      if (copy.value.startsWith(owner)) kept.push({ ...newDraft(copy.value.slice(owner.length)), copy });
      else if (!copy.value.startsWith(login)) localStorage.removeItem(copy.key);
    }
    kept.push(...(aside?.unsaved ?? []));
    // These came before the login, as the SQL of a link does.
    const early = this.all.filter(({ sql }) => sql !== "");
    if (kept.length === 0 && early.length === 0) return;
    const repeats = (/** @type {Draft} */ draft) => early.some(({ sql }) => sql === draft.sql);
    for (const draft of kept.filter(repeats)) this.#erase(draft);
    this.all = [...kept.filter((draft) => !repeats(draft)), ...early];
    for (const draft of early) this.#store(draft);
    const noted = this.all.find(({ copy }) => copy && copy.key === sessionStorage.getItem(CURRENT_KEY));
    const left = this.all.find(({ sql }) => sql === aside?.current.sql);
    this.current = early.at(-1) ?? left ?? noted ?? this.all[this.all.length - 1];
  }

  /** Has this window come back to the current draft after a reload. */
  noteCurrent() {
    if (this.current.copy) sessionStorage.setItem(CURRENT_KEY, this.current.copy.key);
  }

  /** Takes the drafts off the page. They come back, unless there is a logout or another user's login first. */
  unload() {
    const unsaved = this.all.filter(({ sql, copy }) => sql !== "" && copy === null);
    if (this.#owner !== null) this.#setAside.set(this.#owner, { unsaved, current: this.current });
    this.#owner = null;
    this.current = newDraft("");
    this.all = [this.current];
  }

  /** Deletes every draft, in storage too. */
  forget() {
    for (const { key } of readCopies()) localStorage.removeItem(key);
    this.#setAside.clear();
    this.current = newDraft("");
    this.all = [this.current];
  }

  /** Goes to the draft that has this text, which is made if there is none. @param {string} sql */
  open(sql) {
    const text = sql.replace(/\r\n?/g, "\n");
    const same = this.all.find((draft) => draft.sql === text);
    if (same) this.current = same;
    else this.add(newDraft(text));
  }

  /** Makes a draft the current one, in place of any that is empty. @param {Draft} draft */
  add(draft) {
    this.current = draft;
    this.all = [...this.all.filter(({ sql }) => sql !== ""), draft];
    this.#store(draft);
  }

  /** @param {string} sql The current draft's new text. */
  edit(sql) {
    const draft = this.current;
    // The word that gave a secret away may be deleted first, so the draft is secret while it has any string.
    draft.isSecret = mayHoldSecret(sql) || (draft.isSecret && /'|\$\$/.test(sql));
    draft.sql = sql;
    this.#store(draft);
  }

  /** @param {Draft} draft */
  close(draft) {
    const index = this.all.indexOf(draft);
    this.#erase(draft);
    this.all.splice(index, 1);
    if (this.all.length === 0) this.all.push(newDraft(""));
    if (draft === this.current) this.current = this.all[Math.max(0, index - 1)];
  }

  /** @param {Draft} draft */
  #store(draft) {
    const key = this.#erase(draft) ?? `${KEY_PREFIX}${Date.now()}:${Math.random()}`;
    if (this.#owner === null || draft.isSecret || draft.sql === "") return;
    const value = this.#owner + draft.sql;
    try {
      localStorage.setItem(key, value);
      draft.copy = { key, value };
    } catch {
      // Storage is full or refused. The draft is left without a copy, which the console then says.
    }
  }

  /**
   * Deletes a draft's copy and gives its key. A copy that another window has changed is now that window's, and stays.
   * @param {Draft} draft
   */
  #erase(draft) {
    const { copy } = draft;
    draft.copy = null;
    if (!copy || localStorage.getItem(copy.key) !== copy.value) return null;
    localStorage.removeItem(copy.key);
    return copy.key;
  }
}
