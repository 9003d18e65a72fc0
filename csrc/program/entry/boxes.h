/* Python's objects as the words that a compiled loop works on, and back.
 *
 * weavepy/compiler/scalar/layout.py describes the codes, the records and the templates. */
#ifndef WEAVE_BOXES_H
#define WEAVE_BOXES_H

#include "program/entry/entry.h"

#define MOST_AXES 8

typedef enum kind {
    KIND_OTHER,
    KIND_FALSE,
    KIND_TRUE,
    KIND_SMALL_INT,
    KIND_INT,
    KIND_FLOAT,
    KIND_COMPLEX,
    KIND_SCALAR,
    KIND_ARRAY,
    KIND_TEXT,
    KIND_LIST,
    KIND_TUPLE,
    KIND_GENERATOR,
} kind;

/* The memory of an array: an operand's, or a block that the loop has taken. */
typedef struct holder {
    int64_t references; /* from the loop's variables, and from the operation that took it */
    int64_t capacity;
    char *data;
    PyObject *array; /* borrowed: the operand, or what Python first got of the block */
    struct holder *next;
} holder;

/* What a template reads. */
typedef struct boxing {
    PyObject *const *operands;
    int64_t *words;
    PyObject *escaped;   /* NULL, or a list of the arrays that now own blocks */
    PyObject *interrupt; /* NULL, or what a signal's handler raised */
} boxing;

int64_t code_of(PyObject *object);
/* Writes the record of an object with this code. `owner` is used for an array alone. */
void unbox(PyObject *object, int64_t code, int64_t *record, holder *owner);
PyObject *box(PyObject *template, boxing *state);

#endif
