/** Rejects with the signal's reason as soon as there is one. The work goes on. */
export function unlessAborted<T>(promise: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const abort = () => reject(signal?.reason);
    signal?.addEventListener("abort", abort, {once: true});
    promise.then(resolve, reject).finally(() => signal?.removeEventListener("abort", abort));
  });
}
