/* The headers that csrc/openmp uses. */
#include "scheduler/config.h"
#include "scheduler/profile.h"
#include "scheduler/spin.h"
#include "scheduler/worker.h"
