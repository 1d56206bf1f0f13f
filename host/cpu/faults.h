/* A prepared lookup on the CPU, and how its threads gather the faults that they meet. */
#ifndef EMBQ_CPU_FAULTS_H
#define EMBQ_CPU_FAULTS_H

#include "host/cpu/kernels.h"
#include "host/threads/lock.h"

typedef struct embq_cpu_lookup {
  const embq_lookup_spec *spec;
  const embq_cpu_kernels *kernels;
  embq_lock lock; /* guards `uncollected`, and the reports of running calls */
  embq_fault_report uncollected;
} embq_cpu_lookup;

void embq_merge_report(embq_fault_report *total, const embq_fault_report *part);

/* The same under the lookup's lock. */
void embq_hand_in(embq_cpu_lookup *lookup, embq_fault_report *total, const embq_fault_report *part);

/* Adds a finished step's report to the call's, and keeps it for the next check. */
void embq_keep_report(embq_cpu_lookup *lookup, embq_fault_report *seen,
                      const embq_fault_report *report);

void embq_note_bad_id(const embq_cpu_lookup *lookup, embq_fault_report *report, embq_fault fault);
void embq_note_bad_bag(embq_fault_report *report, embq_fault fault);

/* The bag of each id, or -1. Bad bags can make good ones overlap, and an id then belongs to the
 * last good bag that holds it. The caller frees the list. */
embq_status embq_list_owning_bags(const embq_lookup_job *job, int32_t **bags);

#endif
