/* Finds positions by address, in logarithmic time. */
#ifndef EMBQ_BASE_ADDRESS_INDEX_H
#define EMBQ_BASE_ADDRESS_INDEX_H

#include "embq/status.h"

#include <stdint.h>

/* A zeroed one is empty. */
typedef struct embq_address_index {
  void *tree;
} embq_address_index;

/* The address is not there yet. */
embq_status embq_address_index_add(embq_address_index *index, const void *address,
                                   int64_t position);

/* -1 if the address is not there. */
int64_t embq_address_index_find(const embq_address_index *index, const void *address);

void embq_address_index_free(embq_address_index *index);

#endif
