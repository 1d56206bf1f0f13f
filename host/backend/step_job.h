/* An optimizer's step, as the runtime hands it to a backend and a backend to its kernels.
 *
 * `fold` adds up the gradients of samples that share a bag. `spread` divides the gradients of
 * means, rounds them to the wire, and writes them where the shards' owners will find them. `group`
 * lists the *uses* of this rank's rows, each under its row's *key*, and sorts them by key, keeping
 * their order. `update` adds up each row's uses and stores the row. Rows that are cut into column
 * shards are measured first, so that their holders can exchange their ranges.
 *
 * On one device the uses come from the caller's batch. With ranks they come from the requests that
 * have arrived, which are those of host/backend/exchange_job.h. */
#ifndef EMBQ_BACKEND_STEP_JOB_H
#define EMBQ_BACKEND_STEP_JOB_H

#include "host/backend/lookup_job.h"
#include "host/format/optimizing.h"

#define EMBQ_NO_KEY UINT32_MAX

enum {
  EMBQ_GRADIENT_UNIT = 8,         /* bytes, in which a use counts */
  EMBQ_GRADIENT_SLACK_BYTES = 64, /* after the last gradient, which a vector may read */
  /* Of one rank's step, and likewise its bags. It leaves room to add two in 32 bits. */
  EMBQ_MOST_USES = 1 << 29
};

/* In device memory, so that a graph's replays follow them. */
typedef struct embq_step_settings {
  int64_t steps;
  float learning_rate;
  float eps;
  bool is_cut_off; /* an exchange has failed, so no step may store rows or be counted any more */
} embq_step_settings;

/* Each message ends with a *mark*, which says which exchange it belongs to. So a rank stores
 * nothing from a peer that is out of step. A GPU's kernels run on after an abort, and NCCL's still
 * send, so a rank that has given up sends a wrong mark. */
typedef struct embq_arrival_job {
  embq_step_settings *settings;
  uint64_t *exchanges;       /* how many of this kind have ended */
  uint64_t *const *marks;    /* those of the received messages, and then those of the sent ones */
  const uint32_t *is_broken; /* for a GPU: the communicator's, in pinned memory */
  int32_t received;
  int32_t count;
} embq_arrival_job;

/* Rows of gradients in the wire's dtype, each padded to four elements. */
typedef struct embq_gradient_target {
  uint8_t *rows;
  const int32_t *places; /* as the route's */
} embq_gradient_target;

typedef struct embq_gradient_feature {
  int64_t rows;
  int64_t padding_id;
  const int32_t *offsets; /* as its routes', if it has routes and no pooling */
  int32_t first_target;
  int32_t target_count;
  int32_t dim;
  int32_t first_column; /* in an even batch */
  int32_t stride_bytes; /* of its targets */
  bool has_padding_id;
  bool is_mean;
} embq_gradient_feature;

/* One feature's ids from one rank, for one shard. */
typedef struct embq_use_source {
  int64_t rows;
  int64_t padding_id;
  uint32_t first_key;
  uint32_t first_gradient;
  uint32_t gradient_step; /* from bag to bag, or with no pooling from id to id */
  int32_t feature;
  /* These three are for a request: where its offsets lie, or with no pooling its ids. */
  int32_t first;
  int32_t count;
  int32_t weights_offset;
  bool has_padding_id;
} embq_use_source;

typedef struct __attribute__((aligned(8))) embq_use {
  uint32_t gradient; /* where its row lies in the job's `gradients` */
  float weight;
} embq_use;

typedef struct embq_trained_shard {
  uint8_t *row_zero;
  float *sums;       /* NULL for SGD */
  int8_t *remainder; /* for the first `remainder_rows`, each padded to four elements */
  int64_t remainder_rows;
  int64_t first_row; /* these two within its table */
  int32_t first_column;
  int32_t dim; /* its table's */
  uint64_t seed;
  embq_row_shape shape;
  int32_t stride_bytes;
  uint32_t first_key;
  uint32_t end_key;
  int32_t feature; /* its table's first */
  /* For a column shard: the ranges of its own columns, and those of all its table's shards. A row's
   * lies where its first use does among the shard's, which is the same for all of them. */
  embq_range *own_ranges;
  const embq_range *const *ranges;
  int32_t range_count;
} embq_trained_shard;

/* Consecutive shards of one format, with about as many columns. */
typedef struct embq_shard_class {
  int32_t first_shard;
  int32_t shard_count;
  int32_t columns; /* the most */
  embq_format format;
  bool is_cut; /* by column */
} embq_shard_class;

/* What a backend's own scratch memory is sized by. */
typedef struct embq_step_sizes {
  int32_t uses;      /* the most that a step has */
  int32_t sorted;    /* that, or the most inverse indices if they are more */
  int32_t bag_slots; /* the sources, times the most bags of any */
  int32_t dim;       /* the greatest */
} embq_step_sizes;

/* The pointers are to the device's memory, but for `classes`. */
typedef struct embq_step_job {
  embq_step_settings *settings;
  const embq_gradient_feature *features;
  const embq_gradient_target *targets;
  const embq_use_source *sources;
  const embq_trained_shard *shards; /* in the order of their keys, with column shards last */
  const embq_shard_class *classes;
  const uint8_t *gradients;
  uint8_t *scratch;
  /* With ranks: the learning rate at the head of each message to a rank, and of each from one. */
  float *const *sent_rates;
  const uint8_t *inbox;
  int64_t inbox_stride_bytes;
  int32_t ranks; /* 0 on one device */
  embq_step_sizes sizes;
  int32_t feature_count;
  int32_t source_count;
  int32_t shard_count;
  int32_t class_count;
  int32_t most_ids; /* with ranks: of any feature's request */
  uint32_t key_count;
  embq_dtype wire;
  bool pooled;
  bool tolerates_bad_gradients;
} embq_step_job;

/* Random values for some columns of a table's rows, and the whole rows' ranges. */
typedef struct embq_draw_job {
  embq_view values; /* F32 */
  embq_observed *ranges;
  uint64_t step_key;
  int64_t first_row;
  int32_t first_column;
  int32_t dim;
  float least;
  float greatest;
} embq_draw_job;

/* All but the first two queue their work. Faults go to the lookup whose state they are given. In
 * `batch` and `expansion`, the output is the gradient. */
typedef struct embq_step_ops {
  embq_status (*prepare)(void); /* does ahead of time whatever the others would wait for */
  int64_t (*scratch_bytes)(const embq_step_sizes *sizes);
  embq_status (*set_rate)(const embq_step_job *job, float learning_rate, void *stream);
  /* Writes the expansion's results, as fp32. */
  embq_status (*fold)(void *state, const embq_step_job *job, const embq_expand_job *expansion,
                      const embq_lookup_job *batch, embq_fault_report *seen, void *stream);
  embq_status (*spread)(const embq_step_job *job, const embq_lookup_job *batch, void *stream);
  /* These two write the marks just before an exchange, and check those that it brought. */
  embq_status (*seal)(const embq_arrival_job *job, void *stream);
  embq_status (*confirm)(const embq_arrival_job *job, void *stream);
  /* `ids` is the caller's batch, or the inbox. */
  embq_status (*group)(void *state, const embq_step_job *job, const embq_lookup_job *ids,
                       embq_fault_report *seen, void *stream);
  embq_status (*measure)(void *state, const embq_step_job *job, void *stream);
  /* It also counts the step. */
  embq_status (*update)(void *state, const embq_step_job *job, embq_fault_report *seen,
                        void *stream);
  embq_status (*draw)(const embq_draw_job *job, void *stream);
} embq_step_ops;

EMBQ_SCALAR int32_t embq_pad_columns(int32_t columns) {
  return (columns + 3) & ~3;
}

/* At least 1. */
EMBQ_SCALAR int embq_key_bits(uint32_t key_count) {
  int bits = 1;
  while (bits < 32 && key_count > 1U << bits)
    bits++;
  return bits;
}

/* What `spread` goes through. On one device, features with no pooling share the first's rows. */
EMBQ_SCALAR int32_t embq_spread_features(const embq_step_job *job) {
  return job->pooled || job->ranks > 0 ? job->feature_count : 1;
}

EMBQ_SCALAR int32_t embq_spread_rows(const embq_step_job *job, const embq_lookup_job *batch) {
  return job->pooled ? batch->samples : job->ranks > 0 ? job->most_ids : batch->id_count;
}

/* The gradient of a feature's bag, or with no pooling of the id at that position. */
EMBQ_SCALAR const uint8_t *embq_given_gradient(const embq_step_job *job,
                                               const embq_lookup_job *batch, int32_t feature,
                                               int64_t row) {
  int64_t column = job->features[feature].first_column;
  if (batch->places)
    column = batch->places[feature].first_column + row * batch->places[feature].row_step;
  return batch->output + row * batch->output_stride_bytes +
         column * embq_float_bytes(batch->output_dtype);
}

/* How many of every `step`th of a bag's ids, from the `first`, count towards its mean. */
EMBQ_SCALAR int32_t embq_count_rows(const embq_gradient_feature *feature,
                                    const embq_lookup_job *batch, embq_bag bag, int32_t first,
                                    int32_t step) {
  int32_t count = 0;
  if (embq_bag_is_valid(batch, bag))
    for (int64_t position = bag.begin + first; position < bag.end; position += step)
      count += embq_classify_id(embq_index_at(batch->ids, batch->wide_ids, position), feature->rows,
                                feature->has_padding_id, feature->padding_id) == EMBQ_ID_ROW;
  return count;
}

/* The last of `count` rising starts that is at or before `place`. */
EMBQ_SCALAR int32_t embq_last_start(const int32_t *starts, int32_t count, int32_t place) {
  int32_t found = 0;
  for (; count > 1; count -= count / 2)
    found += starts[found + count / 2] <= place ? count / 2 : 0;
  return found;
}

/* With no pooling: where the id at a place of a feature's request lies in the batch, or -1. */
EMBQ_SCALAR int64_t embq_position_of_place(const embq_step_job *job, const embq_lookup_job *batch,
                                           int32_t feature, int32_t place) {
  const int32_t *offsets = job->features[feature].offsets;
  const int32_t bags = embq_bag_count_of(batch, feature);
  if (place >= offsets[bags])
    return -1;
  const int32_t sample = embq_last_start(offsets, bags, place);
  return embq_bag_at(batch, embq_first_bag_of(batch, feature) + sample).begin + place -
         offsets[sample];
}

/* It is empty past the source's last. A request with no pooling is one bag. */
EMBQ_SCALAR embq_bag embq_source_bag(const embq_step_job *job, const embq_lookup_job *ids,
                                     const embq_use_source *source, int32_t sample) {
  embq_bag bag = {0, 0};
  if (job->ranks == 0 && sample < embq_bag_count_of(ids, source->feature)) {
    bag = embq_bag_at(ids, embq_first_bag_of(ids, source->feature) + sample);
  } else if (job->ranks > 0 && job->pooled && sample < source->count) {
    bag = embq_bag_at(ids, source->first + sample);
  } else if (job->ranks > 0 && !job->pooled) {
    bag.begin = source->first;
    bag.end = source->first + source->count;
  }
  return bag;
}

EMBQ_SCALAR embq_use embq_use_at(const embq_step_job *job, const embq_lookup_job *ids,
                                 const embq_use_source *source, int32_t sample, int32_t position) {
  const uint32_t row = (uint32_t)(job->pooled ? sample : position - source->first);
  const embq_use use = {source->first_gradient + row * source->gradient_step,
                        ids->weights ? ids->weights[position + source->weights_offset] : 1};
  return use;
}

EMBQ_SCALAR const uint8_t *embq_gradient_of(const embq_step_job *job, embq_use use) {
  return job->gradients + (int64_t)use.gradient * EMBQ_GRADIENT_UNIT;
}

/* The first of some sorted keys that is at least `key`, or `end`. */
EMBQ_SCALAR int32_t embq_first_use(const uint32_t *keys, int32_t begin, int32_t end, uint32_t key) {
  while (begin < end) {
    const int32_t middle = begin + (end - begin) / 2;
    if (keys[middle] < key)
      begin = middle + 1;
    else
      end = middle;
  }
  return begin;
}

/* The end of the uses of the row that has the one at `first`. Most rows have few. */
EMBQ_SCALAR int32_t embq_end_of_row(const uint32_t *keys, int32_t first, int32_t end) {
  const uint32_t key = keys[first];
  int32_t step = 1;
  while (first + step < end && keys[first + step] == key)
    step *= 2;
  return embq_first_use(keys, first + step / 2 + 1, first + step < end ? first + step : end,
                        key + 1);
}

EMBQ_SCALAR const embq_trained_shard *embq_shard_of_key(const embq_trained_shard *shards,
                                                        int32_t count, uint32_t key) {
  for (; count > 1; count -= count / 2)
    shards += shards[count / 2].first_key <= key ? count / 2 : 0;
  return shards;
}

/* Of a whole row, from those of its table's column shards. */
EMBQ_SCALAR embq_range embq_shared_range(const embq_trained_shard *shard, int32_t place) {
  embq_range all = embq_empty_range();
  for (int32_t index = 0; index < shard->range_count; index++) {
    const embq_range one = shard->ranges[index][place];
    all.least_key = one.least_key < all.least_key ? one.least_key : all.least_key;
    all.greatest_key = one.greatest_key > all.greatest_key ? one.greatest_key : all.greatest_key;
  }
  return all;
}

EMBQ_SCALAR uint64_t embq_mark_of(uint64_t exchange) {
  return embq_draw(exchange, 0);
}

#define EMBQ_OUT_OF_STEP                                                                           \
  "a message from another rank was not that of this step, so no more rows are stored; that rank "  \
  "has given up, or did not make the same lookups and steps in the same order"

EMBQ_SCALAR float embq_received_rate(const embq_step_job *job, int32_t rank) {
  return *(const float *)(job->inbox + rank * job->inbox_stride_bytes);
}

EMBQ_SCALAR embq_fault embq_rate_fault(int32_t rank) {
  const embq_fault fault = {EMBQ_FAULT_RATE, 0, -1, 0, rank, 0, 0, 0};
  return fault;
}

/* Only bags that overlap can have more ids than the batch, which the runtime has found room for. */
EMBQ_SCALAR embq_fault embq_overflow_fault(const embq_step_job *job, int32_t feature,
                                           int32_t sample) {
  const embq_fault fault = {EMBQ_FAULT_CAPACITY, feature, sample, 0, 0, 0, 0, job->sizes.uses};
  return fault;
}

/* `row` is within the shard. */
EMBQ_SCALAR embq_fault embq_gradient_fault(const embq_trained_shard *shard, int64_t row) {
  const embq_fault fault = {
      EMBQ_FAULT_GRADIENT, shard->feature, -1, 0, shard->first_row + row, 0, 0, 0};
  return fault;
}

#endif
