/* The ranks of one NCCL communicator that are threads of this process.
 *
 * A rank waits for another in a kernel that spins. NCCL maps the memory of one process's GPUs into
 * each other, and freeing memory can then wait for all their kernels. So a rank that freed memory
 * on its way to a collective would wait for the ranks that wait for it. They meet on the host
 * first. */
#ifndef EMBQ_COMM_NEIGHBOURS_H
#define EMBQ_COMM_NEIGHBOURS_H

#include "embq/communicator.h"

typedef struct embq_neighbours embq_neighbours;

/* Call it before starting NCCL, so that all have joined by the time that any is ready. NULL if
 * memory runs out. */
embq_neighbours *embq_join_neighbours(const embq_nccl_id *id);

/* NULL is accepted. */
void embq_leave_neighbours(embq_neighbours *neighbours);

/* Gives a ticket, which the next function accepts once all have arrived. */
int64_t embq_arrive(embq_neighbours *neighbours);
bool embq_all_have_arrived(const embq_neighbours *neighbours, int64_t ticket);

/* NCCL does not tell a rank that another has aborted, so these two do within a process. They pass
 * on the first rank's reason, since the news may reach a rank before the fault that caused it. */
void embq_give_up_among(embq_neighbours *neighbours, const char *reason);
/* NULL while no rank has given up. */
const char *embq_why_one_gave_up(const embq_neighbours *neighbours);

#endif
