// The part of the address after `#`, which says what is shown, so that all of it can be shared.
export const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

// Leaves out what is empty.
export const query = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value)).toString();
export const link = (values) => `#${query(values)}`;

export const iso = (epochSeconds) => new Date(epochSeconds * 1000).toISOString();
export const taskLink = (idOrName) => link({ task: idOrName });
export const incidentLink = (id) => link({ incident: id });
export const searchLink = (filters) => link({ view: "requests", ...filters });
export const timeLink = (at, window) => link({ at: iso(at), window });
// A request opens over whatever else is shown.
export const requestLink = (id) => link({ ...address(), request: id });
