/* Working on rows whose columns lie in several shards, perhaps on several ranks, a few at a time.
 * The ranks go in rounds, in each of which a rank works on a step of at most one band. Bands with
 * no rank in common go side by side. */
#ifndef EMBQ_TABLE_BAND_ROUNDS_H
#define EMBQ_TABLE_BAND_ROUNDS_H

#include "embq/communicator.h"
#include "host/table/table.h"

/* One rank's piece of a band. Only that rank has the last two. */
typedef struct embq_held_piece {
  embq_region region; /* of its values */
  embq_region kept;   /* of its table, which it lacks if this has no rows */
  int32_t rank;
  embq_view values;
  embq_table *table; /* dense, and still to be filled if `region` is narrower than the table */
} embq_held_piece;

/* Its steps go through as many rows as its first piece keeps. */
typedef struct embq_band {
  const embq_held_piece *pieces;
  int64_t count;
  int64_t step_rows;
  int64_t first_round;
  int64_t end_round;
} embq_band;

/* Some bytes of the buffer, or none. */
typedef struct embq_parcel {
  int64_t offset;
  int64_t bytes;
} embq_parcel;

typedef struct embq_band_peer {
  int32_t rank;
  embq_parcel sent; /* all that is sent lies before all that is received */
  embq_parcel received;
} embq_band_peer;

/* This rank's work in a round. */
typedef struct embq_band_step {
  const embq_table_options *options;
  void *stream;
  int32_t rank;
  int64_t dim;
  void *buffer; /* on the host */
  const embq_band *band;
  embq_band_peer *peers; /* the band's other ranks */
  int32_t peer_count;
  int64_t first;
  int64_t rows;
} embq_band_step;

typedef struct embq_band_work {
  int64_t (*most_step_rows)(const embq_band *band, int64_t dim);
  int64_t (*buffer_bytes)(const embq_band *band, int64_t dim);
  /* Before and after the exchange. The first sets each peer's parcels. */
  embq_status (*prepare)(const embq_band_step *step);
  embq_status (*finish)(const embq_band_step *step);
} embq_band_work;

/* Collective. `pieces` are all ranks', in the order of embq_cut_into_bands. `status` is this rank's
 * so far, and the result is what the ranks agree on. */
embq_status embq_run_band_rounds(const embq_band_work *work, const embq_held_piece *pieces,
                                 int64_t count, int64_t dim, embq_communicator *communicator,
                                 const embq_table_options *options, void *stream,
                                 embq_status status);

#endif
