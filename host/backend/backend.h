/* A kind of device: what it can do, and a table of operations for each job. The runtime has checked
 * every argument: views have explicit strides and at least one row, and lie on the device unless a
 * comment says not. */
#ifndef EMBQ_BACKEND_BACKEND_H
#define EMBQ_BACKEND_BACKEND_H

#include "host/backend/device_ops.h"
#include "host/backend/hot_ops.h"
#include "host/backend/interaction_job.h"
#include "host/backend/lookup_ops.h"
#include "host/backend/row_ops.h"
#include "host/backend/step_job.h"
#include "host/backend/training_job.h"

enum { EMBQ_TABLE_ALIGNMENT = 64 };

/* Callers go by the capabilities, and never test an operation for NULL. */
typedef struct embq_backend {
  /* Calls return before their work has run, so faults surface later. It has `queue`. */
  bool is_asynchronous;
  /* Its private layout is portable rows from byte 0, so the runtime need not stage them. */
  bool stores_portable_rows;
  bool has_nccl;
  bool keeps_hot_rows;     /* it reads pinned memory, and has `hot` */
  int32_t least_alignment; /* that its kernels need of a table; EMBQ_TABLE_ALIGNMENT is faster */
  int32_t
      layout_id; /* take a number never used before whenever the private layout's bytes change */

  const embq_device_ops *device;
  const embq_queue_ops *queue;
  const embq_nccl_ops *nccl;
  const embq_hot_ops *hot;

  /* Every device that holds values has these. */
  const embq_row_ops *rows;
  const embq_lookup_ops *lookup;
  const embq_exchange_ops *exchange;
  const embq_training_ops *training;
  const embq_step_ops *step;
  const embq_interaction_ops *interaction;
} embq_backend;

extern const embq_backend embq_cpu_backend;

/* The runtime skips or refuses all work on meta, so this one only hands out nothing. */
extern const embq_backend embq_meta_backend;

/* A build without CUDA links one that has no devices. */
extern const embq_backend embq_cuda_backend;

#endif
