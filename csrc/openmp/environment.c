#include "openmp/environment.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "openmp/arithmetic.h"
#include "openmp/failure.h"

void skip_spaces(const char **text) {
    while (isspace((unsigned char)**text))
        ++*text;
}

bool take_word(const char **text, const char *word) {
    if (strncasecmp(*text, word, strlen(word)) != 0)
        return false;
    *text += strlen(word);
    skip_spaces(text);
    return true;
}

int take_choice(const char **text, const char *const *choices) {
    for (int i = 0; choices[i]; i++)
        if (take_word(text, choices[i]))
            return i;
    return -1;
}

long take_number(const char **text) {
    char *end;
    errno = 0;
    long number = strtol(*text, &end, 10);
    if (end == *text || errno || number < 0)
        return -1;
    *text = end;
    skip_spaces(text);
    return number;
}

const char *variable(const char *name) {
    const char *text = getenv(name);
    if (text)
        skip_spaces(&text);
    return text && *text ? text : NULL;
}

void reject(const char *name, const char *expected) {
    warn("ignoring %s='%.200s': expected %s", name, getenv(name), expected);
}

int read_choice(const char *name, const char *const *choices, const char *expected) {
    const char *text = variable(name);
    if (!text)
        return -1;
    int choice = take_choice(&text, choices);
    if (choice >= 0 && !*text)
        return choice;
    reject(name, expected);
    return -1;
}

int truth_of(const char *text) {
    /* LLVM's runtime takes all of these. A word comes before those that it begins with. */
    static const char *const words[] = {
        "false", "true", ".false.", ".true.", "disabled", "enabled", "off", "on", "no", "yes",
        "0",     "1",    ".f.",     ".t.",    "f",        "t",       "n",   "y",  NULL};
    int choice = take_choice(&text, words);
    return choice < 0 || *text ? -1 : choice % 2;
}

bool read_flag(const char *name, bool otherwise) {
    const char *text = variable(name);
    int truth = text ? truth_of(text) : otherwise;
    if (truth < 0)
        reject(name, "true or false");
    return truth < 0 ? otherwise : truth;
}

int read_number(const char *name, int least, int most, int otherwise) {
    const char *text = variable(name);
    if (!text)
        return otherwise;
    long number = take_number(&text);
    if (number >= least && !*text)
        return (int)smaller(number, most);
    reject(name, least ? "a positive integer" : "an integer that is not negative");
    return otherwise;
}
