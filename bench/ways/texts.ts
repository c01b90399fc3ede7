const SHIPS = [
  "Aurora",
  "Borealis",
  "Cormorant",
  "Dagny",
  "Eider",
  "Fulmar",
  "Gannet",
  "Havella",
  "Idun",
  "Jarl",
  "Kittiwake",
];
const CARGOES = ["salt", "timber", "dried cod", "roof slates", "barley", "copper wire", "wool"];
const REMARKS = [
  "Fog kept her outside until noon.",
  "Two crates were wet and had to be opened.",
  "The captain asked for fresh water and a doctor.",
  "Unloading went faster than planned.",
  "A crane broke down, so the crew finished by hand.",
  "Customs found nothing to complain about.",
  "She leaves again with the evening tide.",
  "The pilot reported a new sandbank near the buoy.",
  "Her rudder needs repair before the next voyage.",
];

/** A harbour's log with so many entries, of about 35 tokens each. */
export function ledger(entries: number): string {
  const entry = (_: unknown, day: number) =>
    `Day ${day + 1}: the ${SHIPS[(day * 4) % SHIPS.length]} brought ${17 + ((day * 53) % 480)} tons of ${CARGOES[(day * 3) % CARGOES.length]}. ${REMARKS[(day * 2) % REMARKS.length]}\n`;
  return Array.from({length: entries}, entry).join("");
}

export const QUESTIONS = [
  "How do tides come about?",
  "Explain the rules of castling in chess.",
  "Write a Python function that finds duplicates in a list.",
  "Why do bees dance?",
  "Give me a plan for learning the violin.",
  "How is window glass made?",
  "Write a polite email that asks for a later deadline.",
  "A train goes 180 km in 2 hours. How far does it get in 5? Explain.",
];
