#include "host/comm/neighbours.h"

#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/base/sizes.h"
#include "host/threads/lock.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct embq_neighbours {
  embq_nccl_id id;
  embq_neighbours *next;
  int64_t users;
  _Atomic int64_t members; /* those that have left too */
  _Atomic int64_t arrivals;
  atomic_bool has_quitter;
  char reason[EMBQ_MESSAGE_BYTES]; /* fixed once has_quitter is set */
};

static embq_lock lock;
static embq_neighbours *all;

embq_neighbours *embq_join_neighbours(const embq_nccl_id *id) {
  embq_lock_briefly(&lock, EMBQ_TO_WRITE);
  embq_neighbours **link = &all;
  while (*link && memcmp(&(*link)->id, id, sizeof *id) != 0)
    link = &(*link)->next;
  embq_neighbours *found = *link = *link ? *link : embq_alloc_array(1, sizeof **link);
  if (found) {
    found->id = *id;
    found->users++;
    found->members++;
  }
  embq_lock_release(&lock);
  return found;
}

void embq_leave_neighbours(embq_neighbours *neighbours) {
  embq_lock_briefly(&lock, EMBQ_TO_WRITE);
  if (neighbours && --neighbours->users == 0) {
    embq_neighbours **link = &all;
    while (*link != neighbours)
      link = &(*link)->next;
    *link = neighbours->next;
    free(neighbours);
  }
  embq_lock_release(&lock);
}

int64_t embq_arrive(embq_neighbours *neighbours) {
  return embq_round_up(++neighbours->arrivals, neighbours->members);
}

bool embq_all_have_arrived(const embq_neighbours *neighbours, int64_t ticket) {
  return neighbours->arrivals >= ticket;
}

void embq_give_up_among(embq_neighbours *neighbours, const char *reason) {
  embq_lock_briefly(&lock, EMBQ_TO_WRITE);
  if (!neighbours->has_quitter)
    (void)snprintf(neighbours->reason, sizeof neighbours->reason, "another rank has given up: %s",
                   reason);
  neighbours->has_quitter = true;
  embq_lock_release(&lock);
}

const char *embq_why_one_gave_up(const embq_neighbours *neighbours) {
  return neighbours->has_quitter ? neighbours->reason : NULL;
}
