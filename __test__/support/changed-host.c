// Preloaded, this makes the host look to foretoken as a later release might, while the host itself runs as it is.
// CHANGE says how. It works by giving foretoken other functions than those that it looks up.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static void *(*real_lookup)(void *, const char *);
static void *(*real_function)();
static void **(*real_buffer_types)(void *);

// "longer-parameters": llama_context_params has a word more, so the context is not where it is looked for.
static void *longer_parameters(uintptr_t *place) {
    real_function(place);
    size_t length = 64;
    while (place[length - 1] == UINTPTR_MAX) length--;
    place[length] = 1;
    return 0;
}

// "wrong-context": what is found there is another object, which llama.cpp follows into nowhere.
static void *wrong_context(void *context) {
    return real_function((void *)8);
}

// "wrong-logits": the functions work, but do not give the logits of the token that was asked for.
static void *wrong_logits(void *context, int32_t index) {
    return real_function(context, 0);
}

// "moved-method": ggml's extra_buffer_type has a new virtual method before the two that the hook calls.
static void **moved_method(void *device) {
    static void *methods[5], *object[1] = {methods}, *buffer_type[32], *list[2] = {buffer_type};
    void **real = real_buffer_types(device)[0];
    size_t at = 0;
    while (real[at] != device) at++;
    memcpy(buffer_type, real, (at + 1) * sizeof(void *));
    buffer_type[at + 1] = object;
    memcpy(&methods[3], *(void ***)real[at + 1] + 2, 2 * sizeof(void *));
    return list;
}

static void *backend_function(void *backend, const char *name) {
    void *found = real_function(backend, name);
    if (strcmp(name, "ggml_backend_dev_get_extra_bufts") != 0) return found;
    real_buffer_types = found;
    return moved_method;
}

// "no-snapshots": the field that foretoken sets has no effect on them.
static uint32_t no_snapshots(void *context) {
    return 0;
}

void *dlsym(void *library, const char *name) {
    static const struct { const char *change, *name; void *stand_in; } CHANGES[] = {
        {"longer-parameters", "llama_context_default_params", longer_parameters},
        {"wrong-context", "llama_get_model", wrong_context},
        {"wrong-logits", "llama_get_logits_ith", wrong_logits},
        {"moved-method", "ggml_backend_reg_get_proc_address", backend_function},
        {"renamed-tap", "_Z26llama_set_embeddings_nextnP13llama_contextbb", 0},
        {"no-snapshots", "llama_n_rs_seq", no_snapshots},
        {"missing-function", "llama_n_seq_max", 0},
    };
    if (!real_lookup) real_lookup = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
    void *found = real_lookup(library, name);
    for (size_t at = 0; at < sizeof CHANGES / sizeof *CHANGES; at++) {
        if (strcmp(getenv("CHANGE"), CHANGES[at].change) != 0 || strcmp(name, CHANGES[at].name) != 0) continue;
        real_function = found;
        return CHANGES[at].stand_in;
    }
    return found;
}
