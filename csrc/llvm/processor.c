/* The CPU is asked rather than /proc/cpuinfo, which under an emulator describes the host. */
#include "llvm/processor.h"

#ifdef __x86_64__
#include <cpuid.h>

/* Every leaf and subleaf that lists a model or features. */
static const unsigned leaves[][2] = {
    {0, 0},    {1, 0},    {7, 0},    {7, 1},          {0xd, 1},        {0x14, 0},
    {0x19, 0}, {0x1e, 1}, {0x24, 0}, {0x80000001, 0}, {0x80000008, 0}, {0x80000021, 0},
};
_Static_assert(2 * sizeof leaves / sizeof *leaves < PROCESSOR_WORDS, "two words each, and XCR0");

size_t processor_identity(uint64_t words[PROCESSOR_WORDS]) {
    /* A virtual machine takes many microseconds over each `cpuid`. */
    const unsigned last[] = {__get_cpuid_max(0, NULL), __get_cpuid_max(0x80000000, NULL)};
    size_t count = 0;
    for (size_t i = 0; i < sizeof leaves / sizeof *leaves; i++) {
        unsigned leaf = leaves[i][0], a = 0, b = 0, c = 0, d = 0;
        if (leaf <= last[leaf >> 31])
            __cpuid_count(leaf, leaves[i][1], a, b, c, d);
        /* These differ with the core, the size of the machine or the state that is saved. */
        if (leaf == 1 || leaf == 0xd)
            b = 0;
        if (leaf == 0x80000008)
            a = c = d = 0;
        words[count++] = (uint64_t)a << 32 | b;
        words[count++] = (uint64_t)c << 32 | d;
        if (leaf == 1 && c & bit_OSXSAVE) { /* the registers that the system allows */
            __asm__("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
            words[count++] = (uint64_t)d << 32 | a;
        }
    }
    return count;
}

#elif defined(__APPLE__)
#include <sys/sysctl.h>

/* LLVM too goes by the family. */
size_t processor_identity(uint64_t words[PROCESSOR_WORDS]) {
    static const char *const names[] = {"hw.cpufamily", "hw.cpusubfamily", "hw.cpusubtype"};
    size_t count = 0;
    for (; count < sizeof names / sizeof *names; count++) {
        size_t size = sizeof *words;
        words[count] = 0;
        sysctlbyname(names[count], &words[count], &size, NULL, 0);
    }
    return count;
}

#else
#include <sys/auxv.h>

size_t processor_identity(uint64_t words[PROCESSOR_WORDS]) {
    size_t count = 0;
    words[count++] = getauxval(AT_HWCAP);
    words[count++] = getauxval(AT_HWCAP2);
    if (words[0] & HWCAP_CPUID) /* Linux answers for the model's register. */
        __asm__("mrs %0, midr_el1" : "=r"(words[count++]));
    return count;
}
#endif
