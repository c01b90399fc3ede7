// Rust cannot catch C++ exceptions, and some of llama.cpp's C functions let them out.

#include <cstdio>
#include <exception>

extern "C" bool foretoken_guard(void (*call)(void *), void *data, char *message, size_t capacity) {
    try {
        call(data);
        return true;
    } catch (const std::exception &error) {
        std::snprintf(message, capacity, "%s", error.what());
        return false;
    }
}
