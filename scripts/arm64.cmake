# llama-cpp-sys-2 builds Linux arm64 for armv8-a whatever GGML_CPU_ARM_ARCH says. Without the dot-product instructions,
# quantized models run several times slower. CMake reads this file after the command line, so it has the last word.
set(GGML_CPU_ARM_ARCH "armv8.2-a+dotprod" CACHE STRING "" FORCE)
