/* Asks things of the LLVM in llvmlite's shared library, from any number of threads at once. */
#ifndef WEAVE_LLVM_BACKEND_H
#define WEAVE_LLVM_BACKEND_H

#include <stdbool.h>
#include <stddef.h>

/* A module that begins so is a plain translation of Python, and gets all of LLVM's passes. */
#define BACKEND_THOROUGHLY "; thoroughly\n"

typedef struct backend_request {
    /* Only the first request to succeed uses these. An empty triple means that of the process. */
    const char *library, *triple;
    const char *source; /* a module of IR; if empty, the host's CPU and features are wanted */
    const char *cpu, *features;
    int level; /* of optimisation */
} backend_request;

/* An object file, "cpu,+feature,-feature", or a string on why it failed. `bytes` is from malloc,
 * and NULL if memory ran out. */
typedef struct backend_answer {
    char *bytes;
    size_t size;
    bool failed;
} backend_answer;

backend_answer backend_ask(const backend_request *request);

/* The functions that we call, a line each: "name;result;(parameters)". */
extern const char backend_signatures[];

#endif
