import {test} from "node:test";

/** Whether foretoken has kernels for this platform. A test of them fails there if they do not run. */
export const HAS_KERNELS = ["linux x64", "win32 x64", "linux arm64"].includes(`${process.platform} ${process.arch}`);
// On Arm a race decides whether they run, and no test may depend on that.
if (HAS_KERNELS && process.arch === "arm64") process.env.FORETOKEN_KERNELS ??= "neon";

/** Options for `test`. */
export const withKernels = {skip: !HAS_KERNELS};
export const onUnix = {skip: process.platform === "win32"};
export const onLinux = {skip: process.platform !== "linux"};
export const onLinuxX64 = {skip: onLinux.skip || process.arch !== "x64"};

/** The `gpu` option for the host's build that computes on the CPU. For Apple silicon it has only one, with Metal. */
export const CPU_BUILD = process.platform === "darwin" && process.arch === "arm64" ? "metal" : false;

/** For a file whose tests all compare bits, or real models' texts, which the host's own rounding can change. */
export const testWithKernels = (name, run) => test(name, withKernels, run);
