// The part of the address after `#`, which names the task that is shown.
export const taskLink = (idOrName) => `#${new URLSearchParams({ task: idOrName })}`;
export const linkedTask = () => new URLSearchParams(location.hash.slice(1)).get("task");
