/** Ends early if the signal is aborted. */
export function sleep(seconds: number, signal: AbortSignal) {
  return new Promise<void>((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, signal.aborted ? 0 : seconds * 1000);
    signal.addEventListener("abort", wake);
  });
}

/** The pause after this many failures. It is random, so that all widgets do not return at the same moment. */
export const backoff = (failures: number) => Math.min(2 ** failures / 2, 15) * (0.5 + Math.random());

/** Run work that is aborted with `outer`, or when it has not called `progress` for this long. */
export async function withWatchdog<T>(
  seconds: number,
  outer: AbortSignal,
  work: (signal: AbortSignal, progress: () => void) => Promise<T>,
) {
  const inner = new AbortController();
  const abort = () => inner.abort();
  let timer: number | undefined;
  const progress = () => {
    clearTimeout(timer);
    timer = window.setTimeout(abort, seconds * 1000);
  };
  outer.throwIfAborted();
  outer.addEventListener("abort", abort);
  progress();
  try {
    return await work(inner.signal, progress);
  } finally {
    clearTimeout(timer);
    outer.removeEventListener("abort", abort);
  }
}
