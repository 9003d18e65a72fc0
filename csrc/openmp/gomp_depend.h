/* gcc's depend clauses. */
#ifndef WEAVE_OPENMP_GOMP_DEPEND_H
#define WEAVE_OPENMP_GOMP_DEPEND_H

#include "openmp/depend.h"

/* The `declare` of dependences whose list is the array that gcc passes. */
void gomp_declare_dependences(dependence_node *node, const void *list);

#define GOMP_DEPENDENCES(list) ((list) ? &(dependences){gomp_declare_dependences, list} : NULL)

#endif
