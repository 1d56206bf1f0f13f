/* A dense table's rows, in the private layout of the backend that serves them. */
#ifndef EMBQ_BACKEND_STORAGE_H
#define EMBQ_BACKEND_STORAGE_H

#include "host/format/formats.h"
#include "host/format/hot_image.h"

/* It says who releases the memory, and what may be done to it. */
typedef enum embq_memory_kind {
  EMBQ_MEMORY_NONE,   /* on meta, or with no size yet */
  EMBQ_MEMORY_DEVICE, /* the backend's, and freed with the table */
  EMBQ_MEMORY_LENT,   /* the caller's, on the device */
  EMBQ_MEMORY_PINNED, /* the host's, which the device reads, and freed with the table */
  EMBQ_MEMORY_MAPPED  /* a file's pages, unmapped with the table */
} embq_memory_kind;

typedef struct embq_storage {
  uint8_t *memory;
  int64_t rows;
  embq_row_shape shape;
  embq_memory_kind memory_kind;
  const embq_hot_image *hot; /* of pinned rows; the backend keeps its slots equal to them */
} embq_storage;

#endif
