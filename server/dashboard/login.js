// The login form, and the header's controls for logging out and for viewing the page as another user. All of a
// browser's windows share one cookie, so a change in one window is announced to the others.

import { explanation, request } from "./api.js";
import { byId, element, say, toast } from "./dom.js";
import { connect, forgetLogin } from "./socket.js";

/**
 * @import { Identity } from "./api.js"
 * @typedef {"v1/login" | "v1/login/as" | "v1/logout"} Change The route that changed the login.
 */

export class Login {
  #form = /** @type {HTMLFormElement} */ (byId("login"));
  #viewAs = /** @type {HTMLSelectElement} */ (byId("view-as"));
  #windows = new BroadcastChannel("viewmill-login");
  /** What the list of users was drawn from. */
  #users = "";
  #loggedOut;

  /** @param {() => void} loggedOut Called in every window when the user logs out of one. */
  constructor(loggedOut) {
    this.#loggedOut = loggedOut;
    this.#form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#logIn();
    });
    byId("log-in").addEventListener("click", () => this.#showForm(true));
    byId("login-cancel").addEventListener("click", () => this.#hideForm());
    byId("log-out").addEventListener("click", () => this.#change("v1/logout", {}));
    byId("stop-viewing").addEventListener("click", () => this.#change("v1/login/as", { user: null }));
    this.#viewAs.addEventListener("change", () => {
      const user = this.#viewAs.value;
      this.#viewAs.value = "";
      this.#change("v1/login/as", { user });
    });
    this.#windows.addEventListener("message", ({ data }) => this.#follow(data));
  }

  /** @param {Identity} identity */
  show({ user, viewer, can_log_out: canLogOut }) {
    this.#hideForm();
    say(byId("user"), user);
    byId("account").hidden = false;
    byId("log-out").hidden = !canLogOut;
    byId("log-in").hidden = canLogOut;
    byId("viewing").hidden = viewer === null;
    say(byId("viewed"), viewer === null ? "" : `You see and act as ${user}.`);
  }

  /** Offers admin the other users to view as. @param {string[]} users */
  setUsers(users) {
    const others = users.filter((user) => user !== "admin");
    if (JSON.stringify(others) === this.#users) return;
    this.#users = JSON.stringify(others);
    const options = others.map((user) => element("option", { value: user }, user));
    this.#viewAs.replaceChildren(element("option", { value: "" }, "View as…"), ...options);
    this.#viewAs.hidden = others.length === 0;
  }

  clear() {
    this.setUsers([]);
    for (const id of ["user", "viewed"]) say(byId(id), "");
    for (const id of ["account", "viewing"]) byId(id).hidden = true;
  }

  /** Shows the form in place of the page, as there is no login. */
  ask() {
    this.clear();
    this.#showForm(false);
  }

  /** @param {boolean} mayCancel */
  #showForm(mayCancel) {
    byId("login-cancel").hidden = !mayCancel;
    if (!this.#form.hidden) return;
    this.#form.hidden = false;
    byId("login-user").focus();
  }

  #hideForm() {
    this.#form.hidden = true;
    this.#form.reset();
    say(byId("login-failure"), "");
  }

  async #logIn() {
    if (this.#form.ariaBusy) return;
    this.#form.ariaBusy = "true";
    say(byId("login-failure"), "");
    try {
      await request("v1/login", { json: Object.fromEntries(new FormData(this.#form)) });
      this.#announce("v1/login");
    } catch (error) {
      say(byId("login-failure"), explanation(error));
      /** @type {HTMLInputElement} */ (byId("login-password")).select();
    }
    this.#form.ariaBusy = null;
  }

  /** @param {Change} route @param {object} json */
  async #change(route, json) {
    try {
      await request(route, { json });
    } catch (error) {
      return toast(explanation(error));
    }
    this.#announce(route);
  }

  /** @param {Change} change */
  #announce(change) {
    this.#windows.postMessage(change);
    this.#follow(change);
  }

  /** @param {Change} change */
  #follow(change) {
    forgetLogin();
    if (change === "v1/logout") {
      // The address can hold a filter's values, which are not for whoever comes next.
      history.replaceState(null, "", location.pathname);
      this.#loggedOut();
    }
    connect();
  }
}
