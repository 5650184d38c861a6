// Shows a token's probability on a click or a tap, and as the arrow keys move along the answer.

import { byId } from "./dom.js";
import { quote } from "./json.js";

export function setUpTokenDetails() {
  const box = byId("answer");
  const picked = () => box.querySelector(".picked");

  function pick(token) {
    if (!token?.classList.contains("token")) return;
    picked()?.classList.remove("picked");
    token.classList.add("picked");
    token.scrollIntoView({ block: "nearest" });
    byId("token-detail").textContent = `${quote(token.textContent)}: ${token.title}`;
  }

  box.addEventListener("click", ({ target }) => pick(target));
  box.addEventListener("keydown", (event) => {
    const moves = {
      ArrowRight: picked() ? picked().nextElementSibling : box.firstElementChild,
      ArrowLeft: picked() ? picked().previousElementSibling : box.lastElementChild,
    };
    if (!(event.key in moves) || event.altKey || event.metaKey) return;
    event.preventDefault();
    pick(moves[event.key]);
  });
}
