/* Making a fork see each change to a CPU object whole or not at all. */
#ifndef EMBQ_THREADS_FORKS_H
#define EMBQ_THREADS_FORKS_H

#include <stdint.h>

/* Between these two, which nest, a fork in another thread waits and interrupts are held. Nothing
 * there may wait for a lock, a rank or the caller's code. */
void embq_begin_change(void);
void embq_end_change(void);

/* A child shares its parent's locks on open files, and would keep them if the parent died. So it
 * closes each file between these two calls. Open it in the same change as the first. */
void embq_keep_from_children(int descriptor);
void embq_share_with_children(int descriptor);

/* How many forks lie between the first process and this one. It changes only in a new child. */
extern uint32_t embq_fork_depth;

#endif
