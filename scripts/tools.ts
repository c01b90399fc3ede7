// The programs that building and testing need beside Node.js and Rust.

import {fail, run, succeeds} from "./run.js";

export interface Tool {
  name: string;
  isPresent(): boolean;
  debian: string;
  homebrew?: string;
}

const isLinux = process.platform === "linux";

export const BUILD_TOOLS: Tool[] = [
  {name: "CMake", isPresent: () => succeeds("cmake", "--version"), debian: "cmake", homebrew: "cmake"},
  {
    name: "a C++ compiler and make",
    isPresent: () => !isLinux || succeeds("sh", "-c", "command -v c++ && command -v make"),
    debian: "build-essential",
  },
  {
    name: "libclang",
    isPresent: () =>
      !isLinux ||
      Boolean(process.env.LIBCLANG_PATH) ||
      succeeds("sh", "-c", "PATH=$PATH:/sbin ldconfig -p | grep 'libclang[-.][0-9s]'"),
    debian: "libclang-dev",
  },
];

export const python = process.platform === "win32" ? "python" : "python3";
export const PYTHON: Tool = {
  name: "Python 3 with venv",
  isPresent: () => succeeds(python, "-c", "import venv, ensurepip"),
  debian: "python3-venv",
  homebrew: "python",
};

export const QEMU: Tool = {
  name: "qemu-user",
  isPresent: () => succeeds("qemu-x86_64", "--version"),
  debian: "qemu-user",
};

export function requireTools(tools: Tool[]): void {
  const missing = tools.filter((tool) => !tool.isPresent());
  if (missing.length > 0)
    fail(`Building foretoken needs ${missing.map(({name}) => name).join(", ")}. Install that, and try again.`);
  if (!succeeds("cargo", "--version")) fail("Building foretoken needs Rust. Install it with rustup, and try again.");
}

/** Installs what is missing with apt or Homebrew, where there is one. */
export function installTools(tools: Tool[]): void {
  const missing = tools.filter((tool) => !tool.isPresent());
  if (missing.length > 0 && succeeds("apt-get", "--version")) {
    const apt = (...parameters: string[]) =>
      process.getuid?.() === 0 ? run("apt-get", parameters) : run("sudo", ["apt-get", ...parameters]);
    apt("update", "-qq");
    apt("install", "-qq", "--yes", "--no-install-recommends", ...missing.map(({debian}) => debian));
  } else if (missing.length > 0 && succeeds("brew", "--version")) {
    run("brew", ["install", ...missing.flatMap(({homebrew}) => homebrew ?? [])]);
  }
  requireTools(tools);
}
