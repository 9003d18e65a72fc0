#include "openmp/team_memory.h"

#include <stdlib.h>
#include <string.h>

#include "openmp/member.h"
#include "openmp/workshare.h"

static void *allocate_lines(size_t bytes) {
    return memset(allocate_aligned(WEAVE_LINE, bytes), 0, bytes);
}

member *team_add_member(team *team, int number) {
    member *added = allocate_lines(sizeof *added);
    added->team = team;
    added->number = number;
    task_init_implicit(&added->implicit);
    return team->members[number] = added;
}

team *team_create(int capacity) {
    team *created = allocate_lines(sizeof *created + (size_t)capacity * sizeof(member *));
    created->threads = 1;
    atomic_init(&created->owners, 1);
    team_add_member(created, 0);
    created->run_member = member_run;
    return created;
}

void team_release(team *team) {
    /* Pairs with itself: the last owner sees all that the others did. */
    if (atomic_fetch_sub_explicit(&team->owners, 1, memory_order_acq_rel) != 1)
        return;
    workshare_clear(team);
    for (int number = 0; number < team->threads; number++) {
        spares_free(&team->members[number]->spare_tasks);
        spares_free(&team->members[number]->spare_nodes);
        free(team->members[number]->spare_share);
        free(team->members[number]);
    }
    depot_free(&team->task_depot);
    depot_free(&team->node_depot);
    free(team);
}
