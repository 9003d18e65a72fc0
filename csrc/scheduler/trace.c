#include "scheduler/trace.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#include "scheduler/arithmetic.h"

#define SYMBOL_BYTES 256
#define CACHED_SYMBOLS 61

static const char *const categories[] = {
    [WEAVE_SPAN_KERNEL] = "kernel",      [WEAVE_SPAN_REGION] = "openmp",
    [WEAVE_SPAN_WAIT] = "wait",          [WEAVE_SPAN_SLEEP] = "sleep",
    [WEAVE_SPAN_LOOP] = "loop",          [WEAVE_SPAN_CHUNK] = "chunk",
    [WEAVE_SPAN_STOLEN_CHUNK] = "chunk", [WEAVE_SPAN_TASK] = "task",
    [WEAVE_SPAN_STOLEN_TASK] = "task",
};

typedef struct symbol {
    const void *code;
    char name[SYMBOL_BYTES];
} symbol;

static const char *name_of(const weave_record *record, symbol cache[CACHED_SYMBOLS]) {
    if (record->name || !record->code)
        return record->name ? record->name : categories[record->kind];
    symbol *entry = &cache[(uintptr_t)record->code % CACHED_SYMBOLS];
    if (entry->code != record->code) {
        entry->code = record->code;
        weave_os_name_code(record->code, entry->name, sizeof entry->name);
    }
    return entry->name;
}

/* The length of the well-formed UTF-8 character at `text`, or 0. */
static int character_length(const unsigned char *text) {
    if (text[0] < 0x80)
        return 1;
    if (text[0] < 0xc2 || text[0] > 0xf4)
        return 0;
    int length = text[0] < 0xe0 ? 2 : text[0] < 0xf0 ? 3 : 4;
    /* The second byte's range rules out overlong forms, surrogates and what lies past U+10FFFF. */
    int low = text[0] == 0xe0 ? 0xa0 : text[0] == 0xf0 ? 0x90 : 0x80;
    int high = text[0] == 0xed ? 0x9f : text[0] == 0xf4 ? 0x8f : 0xbf;
    for (int i = 1; i < length; i++, low = 0x80, high = 0xbf)
        if (text[i] < low || text[i] > high)
            return 0;
    return length;
}

static void write_string(FILE *file, const char *string) {
    fputc('"', file);
    for (const unsigned char *text = (const unsigned char *)string; *text;) {
        int length = character_length(text);
        if (length == 0 || *text < 0x20 || *text == '"' || *text == '\\')
            fprintf(file, "\\u%04x", length ? *text : 0xfffd);
        else
            fwrite(text, 1, (size_t)length, file);
        text += length ? length : 1;
    }
    fputc('"', file);
}

/* Writes thousandths as a decimal. printf's %f would follow the locale, which JSON does not. */
static void write_number(FILE *file, const char *key, int64_t thousandths) {
    thousandths = weave_max(thousandths, 0);
    fprintf(file, ",\"%s\":%" PRId64 ".%03d", key, thousandths / 1000, (int)(thousandths % 1000));
}

static void write_record(FILE *file, const weave_record *record, int lane, symbol *symbols) {
    fprintf(file, ",\n{\"ph\":\"X\",\"pid\":1,\"tid\":%d,\"cat\":\"%s\",\"name\":", lane,
            categories[record->kind]);
    write_string(file, name_of(record, symbols));
    write_number(file, "ts", record->began_ns);
    write_number(file, "dur", record->length_ns);
    if (record->start < record->stop)
        fprintf(file, ",\"args\":{\"start\":%" PRId64 ",\"stop\":%" PRId64 "}", record->start,
                record->stop);
    fputc('}', file);
    if (record->kind == WEAVE_SPAN_STOLEN_CHUNK || record->kind == WEAVE_SPAN_STOLEN_TASK) {
        fprintf(file, ",\n{\"ph\":\"i\",\"pid\":1,\"tid\":%d,\"cat\":\"steal\",\"name\":\"steal\"",
                lane);
        write_number(file, "ts", record->began_ns);
        fputc('}', file);
    }
}

static void write_summary(FILE *file, const weave_summary *summary) {
    fprintf(file, "\"summary\":{\"threads\":%d,\"dropped_events\":%" PRId64, summary->threads,
            summary->dropped_events);
    write_number(file, "wall_us", summary->wall_ns);
    write_number(file, "work_us", summary->work_ns);
    write_number(file, "critical_path_us", summary->path_ns);
    write_number(file, "utilisation", (int64_t)(summary->utilisation * 1000));
    write_number(file, "speedup_bound_16", (int64_t)(summary->bound_16 * 1000));
    write_number(file, "speedup_bound_64", (int64_t)(summary->bound_64 * 1000));
    fputc('}', file);
}

int weave_write_trace(FILE *file, const weave_lane_log *lanes, const weave_summary *summary) {
    /* The summary has the first line to itself, so it can be read without the events. */
    fputc('{', file);
    write_summary(file, summary);
    fprintf(file,
            ",\n\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n"
            "{\"ph\":\"M\",\"pid\":1,\"tid\":0,\"name\":\"process_name\","
            "\"args\":{\"name\":\"process %ld\"}}",
            (long)getpid());
    symbol symbols[CACHED_SYMBOLS] = {0};
    int lane = 1;
    for (const weave_lane_log *log = lanes; log; log = log->next, lane++) {
        fprintf(
            file,
            ",\n{\"ph\":\"M\",\"pid\":1,\"tid\":%d,\"name\":\"thread_name\",\"args\":{\"name\":",
            lane);
        write_string(file, log->thread_name);
        fputs("}}", file);
        for (size_t i = 0; i < log->count; i++)
            write_record(file, &log->records[i], lane, symbols);
    }
    fputs("\n]}\n", file);
    bool failed = ferror(file);
    return fclose(file) != 0 ? errno : failed ? EIO : 0;
}
