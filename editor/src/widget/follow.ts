import { createParser } from "eventsource-parser";
import { type Call, type ChatEvent, report } from "./protocol";
import { backoff, sleep, withWatchdog } from "./time";

/** The server pings more than twice as often. */
const SILENCE_SECONDS = 60;

/** Pass on the chat's events until the signal is aborted. Each new connection begins with the history. */
export async function follow(
  call: Call,
  signal: AbortSignal,
  onEvent: (event: ChatEvent) => void,
  onFailure: (failures: number) => void,
) {
  let failures = 0;
  while (!signal.aborted) {
    let pause = 0;
    const parser = createParser({
      onRetry: (milliseconds) => {
        pause = milliseconds / 1000;
      },
      onEvent: ({ data }) => {
        failures = 0;
        if (!signal.aborted) onEvent(JSON.parse(data));
      },
    });
    try {
      // EventSource cannot send a header, so it would need the credentials in the URL.
      await withWatchdog(SILENCE_SECONDS, signal, async (signal, progress) => {
        const response = await call("events", { signal });
        const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
        for (let part = await reader?.read(); part && !part.done; part = await reader?.read()) {
          progress();
          parser.feed(part.value);
        }
      });
    } catch (error) {
      report(error);
      if (!signal.aborted) onFailure(++failures);
    }
    await sleep(pause + backoff(failures), signal);
  }
}
