#include "host/cpu/faults.h"

#include "host/base/memory.h"

/* Reporting the earliest fault keeps the message the same for any number of threads. */
static bool comes_before(const embq_fault *fault, const embq_fault *other) {
  if (fault->kind == EMBQ_FAULT_NONE || other->kind == EMBQ_FAULT_NONE)
    return fault->kind != EMBQ_FAULT_NONE;
  if (fault->feature != other->feature)
    return fault->feature < other->feature;
  if (fault->sample != other->sample)
    return fault->sample < other->sample;
  return fault->position != other->position ? fault->position < other->position
                                            : fault->id < other->id;
}

void embq_merge_report(embq_fault_report *total, const embq_fault_report *part) {
  total->bad_ids += part->bad_ids;
  total->bad_bags += part->bad_bags;
  total->dropped_bags += part->dropped_bags;
  total->wire_overflows += part->wire_overflows;
  total->unknown_keys += part->unknown_keys;
  total->kept_rows += part->kept_rows;
  if (comes_before(&part->example, &total->example))
    total->example = part->example;
}

void embq_note_bad_id(const embq_cpu_lookup *lookup, embq_fault_report *report, embq_fault fault) {
  if (lookup->spec->tolerate_bad_ids)
    fault.kind = EMBQ_FAULT_NONE;
  embq_merge_report(report, &(embq_fault_report){.bad_ids = 1, .example = fault});
}

void embq_note_bad_bag(embq_fault_report *report, embq_fault fault) {
  embq_merge_report(report, &(embq_fault_report){.bad_bags = 1, .example = fault});
}

void embq_hand_in(embq_cpu_lookup *lookup, embq_fault_report *total,
                  const embq_fault_report *part) {
  if (part->bad_ids == 0 && part->unknown_keys == 0 && part->kept_rows == 0 &&
      part->example.kind == EMBQ_FAULT_NONE)
    return;
  embq_lock_briefly(&lookup->lock, EMBQ_TO_WRITE);
  embq_merge_report(total, part);
  embq_lock_release(&lookup->lock);
}

embq_status embq_list_owning_bags(const embq_lookup_job *job, int32_t **bags) {
  EMBQ_TRY_ALLOC(*bags, embq_alloc_array(job->id_count, sizeof **bags));
  memset(*bags, -1, (size_t)job->id_count * sizeof **bags);
  for (int32_t index = 0; index < job->bag_count; index++) {
    const embq_bag bag = embq_bag_at(job, index);
    if (embq_bag_is_valid(job, bag))
      for (int64_t position = bag.begin; position < bag.end; position++)
        (*bags)[position] = index;
  }
  return EMBQ_OK;
}

void embq_keep_report(embq_cpu_lookup *lookup, embq_fault_report *seen,
                      const embq_fault_report *report) {
  embq_merge_report(seen, report);
  embq_hand_in(lookup, &lookup->uncollected, report);
}
