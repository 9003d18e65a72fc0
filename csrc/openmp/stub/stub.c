/* An empty library that depends on ours. Programs ask for OpenMP under many names, and
 * weavepy/openmp/stubs.py writes each such name over this library's placeholder soname. */
typedef int a_translation_unit_may_not_be_empty;
