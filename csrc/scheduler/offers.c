#include "scheduler/offers.h"

#include <string.h>

weave_offers weave_offered;

void weave_offers_after_fork(void) {
    memset(&weave_offered, 0, sizeof weave_offered);
}
