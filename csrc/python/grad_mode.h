/* Carrying PyTorch's grad mode to another thread, through the functions that importing weavepy
 * connects. Until PyTorch is imported, each call costs one look-up. All need the GIL. */
#ifndef WEAVEPY_GRAD_MODE_H
#define WEAVEPY_GRAD_MODE_H

#include "python/bridge.h"

/* This thread's mode, which is under 256, or -1 with an exception. */
int grad_mode_read(void);
/* Puts this thread in `mode`. Returns what undoes that, or NULL with an exception. */
PyObject *grad_mode_enter(int mode);
/* Takes over `undo`, which may be NULL. No exception may be set; returns false with a new one. */
bool grad_mode_leave(PyObject *undo);

#endif
