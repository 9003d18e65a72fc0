/* An empty library that depends on ours. Wheels ask for libgomp under names of their own, and
 * weavepy/openmp/stubs.py writes each such name over this library's placeholder soname. */
typedef int a_translation_unit_may_not_be_empty;
