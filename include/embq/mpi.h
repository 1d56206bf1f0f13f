/* The MPI transport, for ranks on CPUs. It is a library of its own, libembq_mpi, since each MPI
 * has its own ABI. */
#ifndef EMBQ_MPI_H
#define EMBQ_MPI_H

#include "embq/transport.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Starts MPI on a thread of its own unless it is running, and says whether it is ready. MPI's
 * start-up waits for every rank for ever, so call this until it is ready or you give up. If you do
 * give up, use MPI no more. It returns NULL, or a static message.
 * Borrows; no wait; thread-safe. */
EMBQ_API const char *embq_mpi_start(bool *is_ready);

/* Fills a transport for embq_communicator_create, over a duplicate of the MPI_Comm that `mpi_comm`
 * points to. NULL means MPI_COMM_WORLD; then MPI is started if need be, and finalized at exit.
 * transport->struct_size is set by the caller. It returns NULL, or a static message. It waits
 * for MPI's start-up for at most EMBQ_DEFAULT_TIMEOUT_MS.
 * Gives; collective; threads as MPI allows. */
EMBQ_API const char *embq_mpi_transport(embq_transport *transport, const void *mpi_comm);

#ifdef __cplusplus
}
#endif
#endif
