#include "openmp/team.h"

_Thread_local member *running_member;

_Static_assert(offsetof(team, slots[1]) == 64, "the first slots share a line with the function");
_Static_assert(sizeof(region_setting) == 56, "settings are compared as bytes, so have no padding");
