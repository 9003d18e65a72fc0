/* Running a program on the machine of weak_machine.cpp. */
#ifndef WEAK_MACHINE_H
#define WEAK_MACHINE_H

/* The last two weaken every atomic, to show that a program can tell. */
typedef enum weak_orders { WEAK_AS_WRITTEN, WEAK_NO_SEQ_CST, WEAK_ALL_RELAXED } weak_orders;

/* Runs `program` as the main thread, and ends the process with success if it returns. */
__attribute__((noreturn)) void weak_run(void (*program)(void), weak_orders orders, unsigned seed);

#endif
