/* Borrowing the OpenMP threads of a process that has some, as PyTorch's does. They spin for
 * milliseconds after each operator, so other threads would find no free core. embq links no OpenMP
 * of its own. */
#ifndef EMBQ_THREADS_OPENMP_TEAM_H
#define EMBQ_THREADS_OPENMP_TEAM_H

/* How many threads embq_openmp_run would use, the caller's included. It is 1 where none can be
 * borrowed. */
int embq_openmp_team_size(void);

/* Calls `body` once on each of them. Only after embq_openmp_team_size has given more than 1. */
void embq_openmp_run(void (*body)(void *), void *argument);

#endif
