#include "scheduler/task.h"

void weave_task_discard(weave_task *task) {
    free(task->needs);
    weave_task_recycle(weave_current, weave_task_reset(task));
}
