import type {Tool} from "../tools.js";

/** A platform that can be built for, and run, on Linux x64. */
export interface Platform {
  /** As Node.js and npm call it. */
  os: string;
  cpu: string;
  rustTarget: string;
  tools: Tool[];
  /** The file that cargo builds, and the name under which `index.js` looks for it. */
  library: string;
  binary: string;
  /** What else the linker needs, once llama.cpp has been built somewhere in this folder. */
  linkArguments?(folder: string): string[];
  /** The npm package with its Node.js. */
  nodePackage: string;
  /** The files of `__test__` that it runs, without their ending, a pattern for the tests' names, and environment variables. */
  runs: {tests: string[]; names?: string; env?: Record<string, string>}[];
  /** Whether it has an instruction set of its own, on which the kernels' property tests must run. */
  testsKernels?: boolean;
  /** Returns the environment variables for cargo. `folder` is for any files that it needs. */
  prepareBuild(folder: string): Record<string, string>;
  /** Returns the command that runs its Node.js, which is installed in `folder`, and its environment variables. */
  prepareNode(folder: string): {command: string; env: Record<string, string>};
}
