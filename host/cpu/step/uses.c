/* Listing a step's uses, and sorting them by row. */
#include "host/cpu/faults.h"
#include "host/cpu/operations.h"
#include "host/cpu/step/scratch.h"

enum { MOST_DIGIT_BITS = 11 };

typedef struct listing {
  const embq_cpu_lookup *lookup;
  const embq_step_job *job;
  const embq_lookup_job *ids;
  embq_use_list list;
  int32_t count;
  int64_t room; /* for more ids, which padding takes too, as on a GPU */
  embq_fault_report report;
} listing;

static void list_bag(listing *work, const embq_use_source *source, int32_t sample, embq_bag bag) {
  const embq_step_job job = *work->job;
  const embq_lookup_job ids = *work->ids;
  const embq_use_source own = *source;
  const embq_use_list list = work->list;
  int32_t count = work->count;
  for (int32_t position = (int32_t)bag.begin; position < bag.end; position++) {
    const int64_t id = embq_index_at(ids.ids, ids.wide_ids, position);
    const embq_id_kind kind = embq_classify_id(id, own.rows, own.has_padding_id, own.padding_id);
    if (kind == EMBQ_ID_ROW) {
      list.keys[count] = own.first_key + (uint32_t)id;
      list.uses[count++] = embq_use_at(&job, &ids, &own, sample, position);
    } else if (kind == EMBQ_ID_BAD) {
      embq_note_bad_id(work->lookup, &work->report,
                       embq_id_fault(own.feature, job.pooled ? sample : -1, position, id));
    }
  }
  work->count = count;
}

static void list_source(listing *work, const embq_use_source *source) {
  for (int32_t sample = 0; sample < work->ids->samples; sample++) {
    embq_bag bag = embq_source_bag(work->job, work->ids, source, sample);
    if (!embq_bag_is_valid(work->ids, bag)) {
      embq_note_bad_bag(&work->report, embq_bag_fault(work->ids, source->feature, sample, bag));
      continue;
    }
    const int64_t room = embq_max(work->room, 0);
    const bool overflows = work->room >= 0 && bag.end - bag.begin > room;
    work->room -= bag.end - bag.begin;
    bag.end = embq_min(bag.end, bag.begin + room);
    list_bag(work, source, sample, bag);
    if (overflows)
      embq_merge_report(
          &work->report,
          &(embq_fault_report){.dropped_bags = 1,
                               .example = embq_overflow_fault(work->job, source->feature, sample)});
  }
}

static void sort_by_digit(embq_use_list from, embq_use_list to, int32_t count, int shift,
                          int bits) {
  const uint32_t mask = (1U << bits) - 1;
  int32_t starts[1 << MOST_DIGIT_BITS];
  memset(starts, 0, sizeof *starts << bits);
  for (int32_t at = 0; at < count; at++)
    starts[from.keys[at] >> shift & mask]++;
  for (int32_t digit = 0, start = 0; digit <= (int32_t)mask; digit++) {
    const int32_t size = starts[digit];
    starts[digit] = start;
    start += size;
  }
  for (int32_t at = 0; at < count; at++) {
    const uint32_t key = from.keys[at];
    const int32_t place = starts[key >> shift & mask]++;
    to.keys[place] = key;
    to.uses[place] = from.uses[at];
  }
}

embq_status embq_cpu_group(void *state, const embq_step_job *job, const embq_lookup_job *ids,
                           embq_fault_report *seen, void *stream) {
  (void)stream;
  const embq_step_scratch scratch = embq_lay_out_scratch(&job->sizes, job->scratch);
  listing work = {state, job, ids, scratch.lists[0], .room = job->sizes.uses};
  for (int32_t rank = 0; rank < job->ranks; rank++)
    if (embq_received_rate(job, rank) != job->settings->learning_rate)
      embq_merge_report(&work.report, &(embq_fault_report){.example = embq_rate_fault(rank)});
  for (int32_t index = 0; index < job->source_count; index++)
    list_source(&work, &job->sources[index]);
  embq_keep_report(state, seen, &work.report);
  const int key_bits = embq_key_bits(job->key_count);
  const int passes = (int)embq_ceil_div(key_bits, MOST_DIGIT_BITS);
  const int bits = (int)embq_ceil_div(key_bits, passes);
  for (int pass = 0; pass < passes; pass++)
    sort_by_digit(scratch.lists[pass % 2], scratch.lists[1 - pass % 2], work.count, pass * bits,
                  bits);
  *scratch.sorted = (embq_sorted_uses){scratch.lists[passes % 2], work.count};
  return EMBQ_OK;
}
