/* What the operations of fake quantization are given. Views have explicit strides and a row. */
#ifndef EMBQ_BACKEND_TRAINING_JOB_H
#define EMBQ_BACKEND_TRAINING_JOB_H

#include "host/format/observing.h"
#include "host/format/row_view.h"

/* Copies ranges between an observer and an array that has one for each of a batch's rows. */
typedef struct embq_range_move {
  embq_observed *all;
  int64_t first_row;
  int64_t rows;
  embq_observed *some;
  int64_t count;
  const void *ids; /* NULL for the observer's rows in order */
  bool wide_ids;
  bool stores; /* into the observer; its ids have been checked */
} embq_range_move;

/* The observer's row for a position, or -1 for a bad id. */
EMBQ_SCALAR int64_t embq_moved_row(const embq_range_move *move, int64_t position) {
  if (!move->ids)
    return position;
  const int64_t id = move->wide_ids ? ((const int64_t *)move->ids)[position]
                                    : ((const int32_t *)move->ids)[position];
  return id >= move->first_row && id - move->first_row < move->rows ? id - move->first_row : -1;
}

typedef struct embq_observing_job {
  embq_view values;
  embq_encoding encoding;
  embq_observed *ranges; /* for each row */
  float averaging;       /* for `observe`; 1 takes the row's range as it is */
  embq_view mask;        /* for `mark_unclipped` */
} embq_observing_job;

typedef struct embq_masking_job {
  embq_view gradient;
  embq_view mask;
  embq_view output;
} embq_masking_job;

typedef struct embq_training_ops {
  /* These wait, and give the first bad row or id, or EMBQ_NO_BAD_ROW. */
  embq_status (*observe)(const embq_observing_job *job, int64_t *bad_row, void *stream);
  embq_status (*move_ranges)(const embq_range_move *move, int64_t *bad_id, void *stream);
  /* These queue their work. */
  embq_status (*mark_unclipped)(const embq_observing_job *job, void *stream);
  embq_status (*mask_gradient)(const embq_masking_job *job, void *stream);
} embq_training_ops;

#endif
