// Client of the cloud's HTTP API. URLs are relative, so the app also works under a proxy's path prefix.

const TIMEOUT_MS = 120_000; // a dead connection would otherwise block the page indefinitely

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status; // 0 if there was no response
  }
}

let onSignedOut = () => {};

export function setSignedOutListener(listener) {
  onSignedOut = listener;
}

async function sendRequest(method, path, body) {
  const request = {
    method,
    headers: { "Content-Type": "application/json", "X-Requested-With": "fal" },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(TIMEOUT_MS),
    keepalive: method === "DELETE", // leases are released while the tab closes
  };
  const response = await fetch(`api/${path}`, request).catch(() => {
    throw new ApiError("the cloud is unreachable", 0);
  });
  if (response.ok) return response;
  if (response.status === 401 && path !== "session") onSignedOut();
  const { detail } = await response.json().catch(() => ({}));
  throw new ApiError(detail ?? `the cloud responded with status ${response.status}`, response.status);
}

async function fetchJson(method, path, body) {
  const response = await sendRequest(method, path, body);
  return response.status === 204 ? null : response.json();
}

export const api = {
  get: (path, query) => fetchJson("GET", query ? `${path}?${new URLSearchParams(query)}` : path),
  post: (path, body) => fetchJson("POST", path, body),
  put: (path, body) => fetchJson("PUT", path, body),
  delete: (path) => fetchJson("DELETE", path),
  getBlob: async (path) => (await sendRequest("GET", path)).blob(),
};

export function getThumbnailUrl(frameId) {
  return `api/frames/${frameId}/thumbnail`;
}
