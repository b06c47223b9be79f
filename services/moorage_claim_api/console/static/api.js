// The token, and the requests that carry it.

const TOKEN = "moorage-token";
const VISIT = "moorage-visit";

export class Refused extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

/** Names the time for which one token has been accepted, or is null before that. */
export const visit = () => sessionStorage.getItem(VISIT);

export function forgetToken() {
  sessionStorage.removeItem(TOKEN);
  sessionStorage.removeItem(VISIT);
}

/** Returns whether it takes the place of another token. */
export function keepToken(token) {
  const isReplaced = hasToken() && sessionStorage.getItem(TOKEN) !== token.trim();
  if (isReplaced) forgetToken();
  sessionStorage.setItem(TOKEN, token.trim());
  return isReplaced;
}

function cutOff() {
  throw new Refused(0, "The server does not answer.");
}

/** Like `get`, for a box in which only the last text counts: an overtaken request gives null. */
export function latestOnly(route) {
  let asked = 0;
  return async (query) => {
    const ticket = (asked += 1);
    const answer = await get(route, query).catch((error) => ({ problem: error.message }));
    return ticket === asked ? answer : null;
  };
}

/** Parameters that are null are left out. */
export async function get(route, query = {}, signal = undefined) {
  const token = sessionStorage.getItem(TOKEN) ?? "";
  if (!/^[ -~]+$/.test(token)) throw new Refused(401, "Unauthorized");
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== null));
  const headers = { Authorization: `Bearer ${token}` };
  const response = await fetch(`../moorage/v1/console/${route}?${given}`, { headers, signal }).catch(cutOff);
  if (token !== sessionStorage.getItem(TOKEN)) throw new Refused(409, "The token has changed.");
  if (response.ok) {
    if (!visit()) sessionStorage.setItem(VISIT, String(Math.random()));
    return response.json().catch(cutOff);
  }
  const status = await response.json().catch(() => ({}));
  throw new Refused(response.status, status.message ?? `The server answered ${response.status}.`);
}
