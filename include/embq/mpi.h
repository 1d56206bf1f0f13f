/* The MPI transport, for ranks on CPUs. It is a library of its own, libembq_mpi, since each MPI
 * has its own ABI. */
#ifndef EMBQ_MPI_H
#define EMBQ_MPI_H

#include "embq/transport.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Fills a transport for embq_communicator_create, over a duplicate of the MPI_Comm that `mpi_comm`
 * points to. NULL means MPI_COMM_WORLD; then MPI is started if need be, and finalized at exit.
 * transport->struct_size is set by the caller. It returns NULL, or a static message. MPI's own
 * start-up has no timeout.
 * Gives; collective; threads as MPI allows. */
EMBQ_API const char *embq_mpi_transport(embq_transport *transport, const void *mpi_comm);

#ifdef __cplusplus
}
#endif
#endif
