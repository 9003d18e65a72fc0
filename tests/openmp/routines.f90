! The Fortran names of the routines. Built with both sizes of default integer.
program routines
    use omp_lib
    implicit none
    integer(omp_lock_kind) :: lock
    integer(omp_nest_lock_kind) :: nest(2)
    integer(omp_sched_kind) :: schedule
    integer(omp_allocator_handle_kind) :: allocator
    integer(omp_event_handle_kind) :: event
    character(len=6) :: text
    integer :: chunk, total, i

    call omp_set_dynamic(.false.)
    call omp_set_num_threads(3)
    call omp_set_max_active_levels(2)
    call omp_set_schedule(omp_sched_guided, 4)
    call omp_get_schedule(schedule, chunk)
    if (schedule /= omp_sched_guided .or. chunk /= 4) error stop "schedule"
    if (omp_get_max_threads() /= 3 .or. omp_get_dynamic()) error stop "threads"
    if (.not. omp_get_nested() .or. omp_in_parallel()) error stop "nesting"
    if (omp_get_wtime() <= 0 .or. omp_get_wtick() <= 0) error stop "clock"

    nest(2) = 77
    call omp_init_lock(lock)
    call omp_init_nest_lock(nest(1))
    total = 0
    !$omp parallel do schedule(runtime)
    do i = 1, 100
        if (omp_get_team_size(1) /= 3) error stop "team size"
        if (omp_get_ancestor_thread_num(1) /= omp_get_thread_num()) error stop "ancestor"
        call omp_set_nest_lock(nest(1))
        if (omp_test_nest_lock(nest(1)) /= 2) error stop "nestable lock"
        total = total + i
        call omp_unset_nest_lock(nest(1))
        call omp_unset_nest_lock(nest(1))
    end do
    if (total /= 5050 .or. nest(2) /= 77) error stop "exclusion"

    call omp_set_lock(lock)
    if (omp_test_lock(lock)) error stop "lock"
    call omp_unset_lock(lock)
    call omp_destroy_lock(lock)
    call omp_destroy_nest_lock(nest(1))

    allocator = omp_init_allocator(omp_default_mem_space, 1, [omp_alloctrait(omp_atk_alignment, 64)])
    call omp_set_default_allocator(allocator)
    if (omp_get_default_allocator() /= allocator) error stop "allocator"
    call omp_destroy_allocator(allocator)
    call omp_set_affinity_format("n=%n")
    if (omp_capture_affinity(text, "") /= 3 .or. text /= "n=0") error stop "affinity format"
    call omp_set_num_teams(2)
    total = 0
    !$omp target teams reduction(+: total) map(total)
    total = total + 1
    !$omp end target teams
    if (total /= 2) error stop "teams"
    !$omp task detach(event) shared(total)
    total = 7
    !$omp end task
    call omp_fulfill_event(event)
    !$omp taskwait
    if (total /= 7) error stop "detach"
    print "(a)", "the Fortran routines work"
end program
