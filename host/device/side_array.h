/* A side array holds a few fp32 values for each row of a table, such as an observer's ranges.
 * Models and checkpoints know only this much of it, so a new kind is saved, loaded, resharded and
 * resized with no change to them. */
#ifndef EMBQ_DEVICE_SIDE_ARRAY_H
#define EMBQ_DEVICE_SIDE_ARRAY_H

#include "host/base/error.h"
#include "host/device/scope.h"
#include "host/threads/lock.h"

#include <jansson.h>
#include <stdatomic.h>

typedef struct embq_side_array embq_side_array;

/* Each is stored as a row tensor. */
typedef struct embq_side_column {
  const char *name;
  float fill; /* what a new row holds */
} embq_side_column;

typedef struct embq_side_kind {
  const char *name;     /* such as "observer"; a table has at most one array of each kind */
  const char *contents; /* such as "ranges", for messages */
  const embq_side_column *columns;
  int32_t column_count;
  size_t owner_bytes; /* of the struct that begins with the array */
  /* Its settings as new attributes for its table, or NULL if memory runs out. It is locked. */
  json_t *(*attributes)(const embq_side_array *array);
  void (*clean_up)(embq_side_array *array); /* frees what else the owner has; may be NULL */
} embq_side_kind;

struct embq_side_array {
  _Atomic int64_t references;
  const embq_side_kind *kind;
  embq_device device;
  embq_lock lock;    /* for all below and the owner's fields; only functions that say so take it */
  int64_t first_row; /* a rank may have only some of its table's rows */
  int64_t rows;
  float *values; /* [rows, column_count] */
};

/* Every row starts with the columns' fills, and the rest of the owner zeroed. The caller frees it
 * also after a failure. */
embq_status embq_side_array_create(embq_side_array **array, const embq_side_kind *kind,
                                   int64_t first_row, int64_t rows, embq_device device);

/* These two accept NULL. */
embq_side_array *embq_side_array_retain(embq_side_array *array);
void embq_side_array_free(embq_side_array *array);

/* It fails if its wait is interrupted. */
embq_status embq_side_array_lock(embq_side_array *array);
void embq_side_array_unlock(embq_side_array *array);

/* Around each change to one that others can see, so that a forked child gets all of it or none. */
void embq_side_array_begin_change(const embq_side_array *array);
void embq_side_array_end_change(const embq_side_array *array);

/* Rows that it has, counted from its table's first. */
embq_view embq_side_array_view(const embq_side_array *array, int64_t first_row, int64_t rows);

/* Fails unless it has those rows of its table. */
embq_status embq_side_array_check_rows(const embq_side_array *array, int64_t first_row,
                                       int64_t rows);

/* The same, taking the lock. */
embq_status embq_side_array_has_rows(embq_side_array *array, int64_t first_row, int64_t rows);

/* These two copy rows from and to the host. Fetching takes the lock, and checks the rows. */
embq_status embq_side_array_store(embq_side_array *array, int64_t first_row, int64_t rows,
                                  const float *values);
embq_status embq_side_array_fetch(embq_side_array *array, int64_t first_row, int64_t rows,
                                  void *values);

/* Swaps the rows of two of one kind on one device. */
void embq_side_array_swap(embq_side_array *a, embq_side_array *b);

/* Takes the lock. The rows that stay keep their values. */
embq_status embq_side_array_resize(embq_side_array *array, int64_t rows);

enum { EMBQ_MAX_SIDE_ARRAYS = 4 };

/* One table's side arrays, with a reference to each. A zeroed one is empty. */
typedef struct embq_side_arrays {
  embq_side_array *items[EMBQ_MAX_SIDE_ARRAYS];
  int32_t count;
} embq_side_arrays;

/* Replaces the one of that kind. A NULL `array` removes it. */
embq_status embq_side_arrays_set(embq_side_arrays *set, const embq_side_kind *kind,
                                 embq_side_array *array);

/* NULL if there is none of that kind. */
embq_side_array *embq_side_arrays_find(const embq_side_arrays *set, const embq_side_kind *kind);

embq_side_arrays embq_side_arrays_share(const embq_side_arrays *set);
void embq_side_arrays_free(embq_side_arrays *set);

#endif
