/* Starting and ending MPI, for a program that does not do so itself. */
#ifndef EMBQ_MPI_START_H
#define EMBQ_MPI_START_H

#include <stdbool.h>
#include <sys/types.h>

/* Gives NULL once MPI is running. Without that, its other functions would abort the process. */
const char *embq_mpi_require(bool may_start);

/* A forked child shares its parent's connections, and must leave them alone. */
bool embq_mpi_is_running_in(pid_t process);

/* Finalizing would wait for a rank that has been given up on. */
void embq_mpi_never_finalize(void);

#endif
