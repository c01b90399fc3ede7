// The host's books of memory.

import type {Llama} from "node-llama-cpp";

/** In the host's words. */
export interface Bytes {
  gpuVram: number;
  cpuRam: number;
}

interface Book {
  /** Less what the host keeps as padding, and what it has promised to loads that are under way. */
  getMemoryState(): Promise<{free: number}>;
  markAllocation(bytes: number): {dispose(): void};
}

const booksOf = (llama: Llama) => llama as unknown as Record<`_${"vram" | "ram" | "swap"}Orchestrator`, Book>;

/** What the host would give to its next model or context. */
export async function freeMemory(llama: Llama): Promise<Bytes> {
  const {_vramOrchestrator: vram, _ramOrchestrator: ram, _swapOrchestrator: swap} = booksOf(llama);
  const [onGpu, inRam, inSwap] = await Promise.all([
    vram.getMemoryState(),
    ram.getMemoryState(),
    swap.getMemoryState(),
  ]);
  return {gpuVram: onGpu.free, cpuRam: inRam.free + inSwap.free};
}

export async function hasRoomFor(llama: Llama, {gpuVram, cpuRam}: Bytes): Promise<boolean> {
  const free = await freeMemory(llama);
  return gpuVram <= free.gpuVram && cpuRam <= free.cpuRam;
}

/** Counts memory against the user's caps until the result is called. */
export function noteUse(llama: Llama, {gpuVram, cpuRam}: Bytes): () => void {
  const {_vramOrchestrator: vram, _ramOrchestrator: ram} = booksOf(llama);
  const marks = [vram.markAllocation(gpuVram), ram.markAllocation(cpuRam)];
  return () => marks.forEach((mark) => mark.dispose());
}

export function total({gpuVram, cpuRam}: Bytes): number {
  return gpuVram + cpuRam;
}

export function megabytes(bytes: Bytes): string {
  return `${Math.ceil(total(bytes) / 2 ** 20)} MB`;
}
