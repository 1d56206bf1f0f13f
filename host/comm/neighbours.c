#include "host/comm/neighbours.h"

#include "host/base/memory.h"
#include "host/base/sizes.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

struct embq_neighbours {
  embq_nccl_id id;
  embq_neighbours *next;
  int64_t users;
  _Atomic int64_t members; /* those that have left too */
  _Atomic int64_t arrivals;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static embq_neighbours *all;

embq_neighbours *embq_join_neighbours(const embq_nccl_id *id) {
  pthread_mutex_lock(&lock);
  embq_neighbours **link = &all;
  while (*link && memcmp(&(*link)->id, id, sizeof *id) != 0)
    link = &(*link)->next;
  embq_neighbours *found = *link = *link ? *link : embq_alloc_array(1, sizeof **link);
  if (found) {
    found->id = *id;
    found->users++;
    found->members++;
  }
  pthread_mutex_unlock(&lock);
  return found;
}

void embq_leave_neighbours(embq_neighbours *neighbours) {
  pthread_mutex_lock(&lock);
  if (neighbours && --neighbours->users == 0) {
    embq_neighbours **link = &all;
    while (*link != neighbours)
      link = &(*link)->next;
    *link = neighbours->next;
    free(neighbours);
  }
  pthread_mutex_unlock(&lock);
}

int64_t embq_arrive(embq_neighbours *neighbours) {
  return embq_round_up(++neighbours->arrivals, neighbours->members);
}

bool embq_all_have_arrived(const embq_neighbours *neighbours, int64_t ticket) {
  return neighbours->arrivals >= ticket;
}
