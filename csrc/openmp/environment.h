/* Parsing environment variables. One that is unset, blank or bad leaves the default in place. */
#ifndef WEAVE_OPENMP_ENVIRONMENT_H
#define WEAVE_OPENMP_ENVIRONMENT_H

#include <stdbool.h>

/* Each `take` moves past what it matched and any spaces that follow. Case does not matter. */
void skip_spaces(const char **text);
bool take_word(const char **text, const char *word);
/* The position of the word in `choices`, which ends with NULL, or -1. */
int take_choice(const char **text, const char *const *choices);
/* A number that is not negative, or -1. */
long take_number(const char **text);
/* 1 or 0 if the whole of `text` is a way to write true or false, and otherwise -1. */
int truth_of(const char *text);

/* The value from its first character that is no space, or NULL if it has none. */
const char *variable(const char *name);
void reject(const char *name, const char *expected);
/* -1 if the variable gives no choice. */
int read_choice(const char *name, const char *const *choices, const char *expected);
bool read_flag(const char *name, bool otherwise);
int read_number(const char *name, int least, int most, int otherwise);

#endif
