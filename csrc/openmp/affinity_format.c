#include "openmp/affinity_format.h"

#include <ctype.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WIDEST_FIELD 65536

static mutex format_lock;
static char *chosen_format;

char *affinity_get_format(void) {
    mutex_lock(&format_lock);
    const char *format = chosen_format ? chosen_format : settings.affinity_format;
    char *copy = copy_text(format, strlen(format));
    mutex_unlock(&format_lock);
    return copy;
}

void affinity_set_format(const char *format, size_t length) {
    mutex_lock(&format_lock);
    free(chosen_format);
    chosen_format = copy_text(format, length);
    mutex_unlock(&format_lock);
}

static void list_cpus(char *text, size_t room) {
    cpu_set_t cpus = {0};
    sched_getaffinity(0, sizeof cpus, &cpus);
    size_t used = 0;
    for (int cpu = 0; cpu < CPU_SETSIZE && used < room; cpu++) {
        if (!CPU_ISSET(cpu, &cpus))
            continue;
        int first = cpu;
        while (cpu + 1 < CPU_SETSIZE && CPU_ISSET(cpu + 1, &cpus))
            cpu++;
        used += (size_t)snprintf(text + used, room - used, first == cpu ? "%s%d" : "%s%d-%d",
                                 used ? "," : "", first, cpu);
    }
}

/* Moves past a field's letter or its name in braces, and returns the letter. */
static char take_field(const char **format) {
    static const struct {
        char letter;
        const char *name;
    } fields[] = {
        {'t', "{team_num}"},
        {'T', "{num_teams}"},
        {'L', "{nesting_level}"},
        {'n', "{thread_num}"},
        {'N', "{num_threads}"},
        {'a', "{ancestor_tnum}"},
        {'H', "{host}"},
        {'P', "{process_id}"},
        {'i', "{native_thread_id}"},
        {'A', "{thread_affinity}"},
    };
    const char *start = *format, *brace = *start == '{' ? strchr(start, '}') : NULL;
    *format = brace ? brace + 1 : start + (*start != '\0');
    for (size_t i = 0; brace && i < sizeof fields / sizeof *fields; i++)
        if (strncmp(start, fields[i].name, strlen(fields[i].name)) == 0)
            return fields[i].letter;
    return *start;
}

/* Returns how many characters at the start of the value must come before any zeros that pad it, or
 * -1 if it is no number. */
static int field_value(const member *self, char letter, char *text, size_t room) {
    const region_setting *region = &self->team->setting;
    long number;
    switch (letter) {
    case 't':
        number = self->team->group->team_number;
        break;
    case 'T':
        number = self->team->group->team_count;
        break;
    case 'L':
        number = region->level;
        break;
    case 'n':
        number = self->number;
        break;
    case 'N':
        number = self->size;
        break;
    case 'a':
        number = region->parent ? region->parent->number : -1;
        break;
    case 'P':
        number = getpid();
        break;
    case 'i':
        snprintf(text, room, "%#lx", (unsigned long)pthread_self());
        return 2;
    case 'H':
        gethostname(text, room - 1);
        return -1;
    case 'A':
        list_cpus(text, room);
        return -1;
    default:
        snprintf(text, room, "undefined");
        return -1;
    }
    snprintf(text, room, "%ld", number);
    return number < 0;
}

/* `*format` is just past the percent sign. */
static void write_field(FILE *out, const member *self, const char **format) {
    bool zeros = **format == '0';
    *format += zeros;
    bool right = **format == '.';
    *format += right;
    int width = 0;
    for (; isdigit((unsigned char)**format); ++*format)
        width = (int)smaller(10 * width + **format - '0', WIDEST_FIELD);
    char value[4096] = "";
    int prefix = field_value(self, take_field(format), value, sizeof value);
    if (!(zeros && right && prefix >= 0)) {
        fprintf(out, "%*s", right ? width : -width, value);
        return;
    }
    fprintf(out, "%.*s", prefix, value);
    for (int length = (int)strlen(value); length < width; length++)
        fputc('0', out);
    fputs(value + prefix, out);
}

char *affinity_describe(const member *self, const char *format, size_t length) {
    char *copy = length ? copy_text(format, length) : affinity_get_format(), *text;
    FILE *out = checked(open_memstream(&text, &length));
    for (format = copy; *format;) {
        char next = *format++;
        if (next == '%' && *format != '%') {
            write_field(out, self, &format);
        } else {
            fputc(next, out);
            format += next == '%';
        }
    }
    fclose(out);
    free(copy);
    return checked(text);
}

void affinity_display(const member *self, const char *format, size_t length) {
    char *text = affinity_describe(self, format, length);
    fprintf(stderr, "%s\n", text);
    free(text);
}

void affinity_display_change(const member *self) {
    static _Thread_local uint64_t last_hash __attribute__((tls_model("initial-exec")));
    char *text = affinity_describe(self, NULL, 0);
    uint64_t hash = 1;
    for (const char *each = text; *each; each++)
        hash = (hash ^ (unsigned char)*each) * 0x100000001b3u;
    if (hash != last_hash)
        fprintf(stderr, "%s\n", text);
    last_hash = hash;
    free(text);
}
