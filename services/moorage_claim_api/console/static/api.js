const KEPT = "moorage-token";

export class Refused extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem(KEPT) !== null;
export const keepToken = (token) => sessionStorage.setItem(KEPT, token.trim());
export const forgetToken = () => sessionStorage.removeItem(KEPT);

/** A fragment never reaches a server's log. It must not stay in the address bar either. */
export function takeTokenFromAddress() {
  if (!location.hash.startsWith("#token=")) return false;
  keepToken(location.hash.slice("#token=".length));
  history.replaceState(null, "", location.pathname);
  return true;
}

export async function get(route, query = {}) {
  const token = sessionStorage.getItem(KEPT) ?? "";
  if (!/^[ -~]+$/.test(token)) throw new Refused(401, "Unauthorized");
  const response = await fetch(`../moorage/v1/console/${route}?${new URLSearchParams(query)}`, {
    headers: { Authorization: `Bearer ${token}` },
  });
  if (response.ok) return response.json();
  const status = await response.json().catch(() => ({}));
  throw new Refused(response.status, status.message ?? `The server answered ${response.status}`);
}
