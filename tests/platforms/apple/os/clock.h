/* Stands in for Apple's header. */
#ifndef APPLE_OS_CLOCK_H
#define APPLE_OS_CLOCK_H

typedef enum { OS_CLOCK_MACH_ABSOLUTE_TIME = 32 } os_clockid_t;

#endif
