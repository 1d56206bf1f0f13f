#include "host/base/address_index.h"

#include "host/base/error.h"
#include "host/base/memory.h"

#include <search.h>
#include <stdlib.h>

typedef struct node {
  uintptr_t address;
  int64_t position;
} node;

static int by_address(const void *left, const void *right) {
  const node *a = left;
  const node *b = right;
  return (a->address > b->address) - (a->address < b->address);
}

embq_status embq_address_index_add(embq_address_index *index, const void *address,
                                   int64_t position) {
  node *added;
  EMBQ_TRY_ALLOC(added, embq_alloc_array(1, sizeof *added));
  *added = (node){(uintptr_t)address, position};
  if (tsearch(added, &index->tree, by_address))
    return EMBQ_OK;
  free(added);
  return EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory on cpu while listing tables");
}

int64_t embq_address_index_find(const embq_address_index *index, const void *address) {
  node *const *found = tfind(&(node){.address = (uintptr_t)address}, &index->tree, by_address);
  return found ? (*found)->position : -1;
}

void embq_address_index_free(embq_address_index *index) {
  tdestroy(index->tree, free);
  index->tree = NULL;
}
