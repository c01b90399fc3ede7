/** The weight of the latest token in a consumer's usual time. */
const RATE = 0.3;

/**
 * A generation, as the other sequences of its context see it. Between two tokens it is away with its consumer, which
 * may take any time or never come back. It holds no sequence, so that an abandoned one can be collected.
 */
export class Seat {
  /** Whether it is waiting for the next pass. */
  hasJoined = false;
  #leftAt: number | undefined;
  /** Its time away since the latest pass, and for each token. */
  #awayMs = 0;
  #usualMs = 0;

  /** How long it has been away this time. */
  get absentMs(): number {
    return this.#leftAt === undefined ? 0 : performance.now() - this.#leftAt;
  }

  enter(patienceMs: number): void {
    this.#awayMs += this.absentMs;
    // One long pause should not count against it for long.
    this.#usualMs += RATE * (Math.min(this.absentMs, 2 * patienceMs) - this.#usualMs);
    this.#leftAt = undefined;
  }

  leave(): void {
    this.#leftAt = performance.now();
  }

  beginPass(): void {
    [this.hasJoined, this.#awayMs] = [false, 0];
  }

  /** Whether it is worth waiting for. */
  isExpected(patienceMs: number): boolean {
    return !this.hasJoined && this.#usualMs <= patienceMs && this.#awayMs + this.absentMs <= patienceMs;
  }

  /** The longest draft that its consumer would take before the next pass replaces the logits. */
  room(patienceMs: number): number {
    return Math.max(0, Math.floor(patienceMs / this.#usualMs) - 1);
  }
}
